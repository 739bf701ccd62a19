//! Keeps the path of the machine that recorded out of a recording.

/// Stands for the working folder in a recording.
pub const WORKING_FOLDER: &str = "{{working folder}}";

/// Replaces a folder's path where it stands whole, and not as a piece of a longer name.
pub fn replace_folder(text: &str, folder: &str, with: &str) -> String {
    if folder.len() <= 1 {
        return text.to_owned();
    }
    let continues = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-');
    let mut replaced = String::with_capacity(text.len());
    let mut copied = 0;
    for (offset, _) in text.match_indices(folder) {
        let (before, after) = (&text[..offset], &text[offset + folder.len()..]);
        let starts_here = !before.ends_with(continues) || before.ends_with("\\n");
        if starts_here && !after.starts_with(continues) {
            replaced.extend([&text[copied..offset], with]);
            copied = offset + folder.len();
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_replaced_only_where_it_stands_whole() {
        assert_eq!(replace_folder("/app/x /apple /srv/app '/app'", "/app", "@"), "@/x /apple /srv/app '@'");
    }
}
