//! Writes GitHub's Markdown so that outside text stays text.

use spendgate_core::util::text::one_line;

const MAX_BYTES: usize = 500;
const MAX_CELL_BYTES: usize = 120;
const MAX_QUOTED_LINES: usize = 10;

/// Escapes text that is to follow something else on its line.
pub(super) fn plain(text: &str) -> String {
    words(&one_line(text, MAX_BYTES))
}

/// Escapes a name or a figure, and keeps it short.
pub(super) fn short(text: &str) -> String {
    words(&one_line(text, MAX_CELL_BYTES))
}

fn words(line: &str) -> String {
    let word = |word| if github_acts_on(word) { code(word) } else { escaped(word) };
    line.split_whitespace().map(word).collect::<Vec<_>>().join(" ")
}

/// Returns whether GitHub would act on a word. It finds mentions, references, links, emoji and formulas after
/// escapes are undone, except in code.
fn github_acts_on(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    word.contains(['@', '#'])
        || word.strip_suffix(':').unwrap_or(word).contains(':')
        || ["www.", "gh-"].iter().any(|start| lower.contains(start))
        || word.split('$').skip(1).any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
}

fn escaped(word: &str) -> String {
    let mut safe = String::with_capacity(word.len());
    for (at, c) in word.char_indices() {
        let inside_a_name = || {
            word[..at].ends_with(char::is_alphanumeric) && word[at + 1..].starts_with(char::is_alphanumeric)
        };
        if "\\`*[]<>&~".contains(c) || (c == '_' && !inside_a_name()) {
            safe.push('\\');
        }
        safe.push(c);
    }
    safe
}

fn code(word: &str) -> String {
    let ticks = "`".repeat(longest_backticks(word) + 1);
    let padding = if word.contains('`') { " " } else { "" };
    format!("{ticks}{padding}{word}{padding}{ticks}")
}

fn longest_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or_default()
}

/// Returns the first of `lines` in a code block, each cut to `most_bytes`.
pub(super) fn fenced(language: &str, lines: &[String], most_bytes: usize) -> String {
    let line = |line: &String| {
        // A workflow may print this file, and its runner obeys a line that starts with `::`.
        let bar = if line.trim_start().starts_with("::") { "| " } else { "" };
        format!("{bar}{}\n", one_line(line, most_bytes))
    };
    let mut body: String = lines.iter().take(MAX_QUOTED_LINES).map(line).collect();
    if lines.len() > MAX_QUOTED_LINES {
        body += &format!("… and {} more\n", lines.len() - MAX_QUOTED_LINES);
    }
    let fence = "`".repeat((longest_backticks(&body) + 1).max(3));
    format!("{fence}{language}\n{body}{fence}")
}

/// Writes a table whose cells are Markdown already. The first `labels` columns are set to the left; empty ones are
/// left out.
pub(super) fn table(headings: &[impl AsRef<str>], labels: usize, rows: &[Vec<String>]) -> String {
    let used = |column: &usize| rows.iter().any(|row| !row[*column].is_empty());
    let columns: Vec<usize> = (0..headings.len()).filter(used).collect();
    let line = |cell: &dyn Fn(usize) -> String| {
        let cells: Vec<_> = columns.iter().map(|&column| cell(column).replace('|', "\\|")).collect();
        format!("| {} |", cells.join(" | "))
    };
    let mut lines = vec![
        line(&|column| headings[column].as_ref().to_owned()),
        line(&|column| if column < labels { ":--" } else { "--:" }.to_owned()),
    ];
    lines.extend(rows.iter().map(|row| line(&|column| row[column].clone())));
    lines.join("\n")
}

/// Returns a block that the reader opens.
pub(super) fn folded(summary: &'static str, body: &str) -> String {
    format!("<details><summary>{summary}</summary>\n\n{body}\n\n</details>")
}
