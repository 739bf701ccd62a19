//! Reading with a limit, and writing all or nothing.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use spendgate_core::util::FileError;

use crate::Error;

/// The most that is read of a TOML file.
pub(super) const MAX_WRITTEN_BYTES: u64 = 64 << 20;
pub(super) const MAX_RECORDING_BYTES: u64 = 1 << 30;

/// `None` if the file does not exist.
pub fn read_text(path: &Path, most_bytes: u64) -> Result<Option<String>, Error> {
    let failed = |error| Error::io("read", path, error);
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(failed)?,
    };
    let mut text = String::new();
    // A pipe or a device has no length to go by.
    let length = match file.metadata().map_err(failed)?.len() {
        length if length > most_bytes => length,
        _ => file.take(most_bytes + 1).read_to_string(&mut text).map_err(failed)? as u64,
    };
    if length > most_bytes {
        return Err(Error::of(
            crate::ErrorKind::Invalid,
            format!("{} is over the limit of {} MiB; split it", path.display(), most_bytes >> 20),
        ));
    }
    Ok(Some(text))
}

/// Reads and parses one of a project's files, which errors call `name`. `None` if it does not exist.
pub(super) fn parse_file<T>(
    (path, name): (&Path, &Path),
    most_bytes: u64,
    parse: impl FnOnce(&str) -> Result<T, FileError>,
) -> Result<Option<T>, Error> {
    let parsed = match read_text(path, most_bytes)? {
        Some(text) => parse(&text).map_err(|error| error.or_left_by_git(&text)),
        None => {
            // To take a broken link for an absent file would drop its limits in silence.
            let Ok(target) = fs::read_link(path) else { return Ok(None) };
            Err(FileError::new(format!(
                "this is a link to {}, which does not exist; restore that file, or remove the link",
                target.display()
            )))
        }
    };
    parsed.map(Some).map_err(|error| Error::in_file(name, &error))
}

/// Makes the folder if need be. A reader sees the old file or the new one, never a part.
pub fn write_atomically(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let temporary = folder.join(fresh_name(TEMPORARY));
        let mut file = File::create_new(&temporary)?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        written.and_then(|()| fs::rename(&temporary, path)).inspect_err(|_| _ = fs::remove_file(&temporary))
    };
    write().map_err(|error| Error::io("write", path, error))
}

/// Starts the name of a file that is still being written.
pub(super) const TEMPORARY: &str = ".spendgate-";

/// A name that no other writer has. `tempfile` would add seven crates to every user of the layers.
fn fresh_name(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// Makes a folder among the temporary files, which only this user can read.
pub(crate) fn private_folder(prefix: &str) -> std::io::Result<PathBuf> {
    let (folder, mut builder) = (std::env::temp_dir().join(fresh_name(prefix)), fs::DirBuilder::new());
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.create(&folder).map(|()| folder)
}

pub(super) fn names(folder: &Path) -> Result<Vec<String>, Error> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect::<Result<Vec<_>, _>>),
    };
    let entries = entries.map_err(|error| Error::io("list", folder, error))?;
    let mut names: Vec<_> =
        entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    Ok(names)
}

/// The names, without `extension`, of the files that have it. Hidden files are left out.
pub(super) fn stems(folder: &Path, extension: &str) -> Result<Vec<String>, Error> {
    let mut stems = Vec::new();
    for name in names(folder)?.iter().filter(|name| !name.starts_with('.')) {
        match name.rsplit_once('.') {
            Some((stem, found)) if found == extension => stems.push(stem.to_owned()),
            Some((stem, found)) if found.eq_ignore_ascii_case(extension) => {
                return Err(Error::new(format!(
                    "{} would be overlooked; rename it to {stem}.{extension}",
                    folder.join(name).display()
                )));
            }
            _ => {}
        }
    }
    Ok(stems)
}

/// Whether a file can be made in this folder, or in the nearest one above it that exists.
pub(super) fn check_writable(folder: &Path) -> Result<(), Error> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(folder);
    let trial = existing.join(fresh_name(TEMPORARY));
    File::create_new(&trial).and_then(|_| fs::remove_file(&trial)).map_err(|error| {
        Error::of(
            crate::ErrorKind::Io,
            format!("cannot write in {}: {}; nothing was spent", existing.display(), error.kind()),
        )
        .caused_by(error)
    })
}
