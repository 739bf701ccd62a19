//! A fresh copy of a folder, for one run to work in.

use std::fs;
use std::path::{Path, PathBuf};

use spendgate::Error;

pub(super) fn copy(source: &Path, run_folder: &Path) -> Result<PathBuf, Error> {
    let target = run_folder.join("workspace");
    let copied = copy_folder(source, &target, run_folder).and_then(|()| target.canonicalize());
    copied.map_err(|error| {
        Error::new(format!(
            "cannot copy the workspace {}: {error}; check `workspace` in the scenario",
            source.display()
        ))
    })
}

fn copy_folder(source: &Path, target: &Path, run_folder: &Path) -> std::io::Result<()> {
    fs::create_dir(target)?;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (from, to, kind) = (entry.path(), target.join(entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        } else if kind.is_dir() && from.canonicalize()? != run_folder.canonicalize()? {
            copy_folder(&from, &to, run_folder)?;
        }
    }
    Ok(())
}
