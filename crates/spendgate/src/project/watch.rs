//! Looks at the files that a scenario's workflow names, before a run and after it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use spendgate_core::{Digest, FileFate};

use super::{LoadedScenario, Project};
use crate::Error;

const CHUNK_BYTES: u64 = 1 << 20;

/// The hash of a file, or of each file in a folder by its path there.
type Contents = BTreeMap<PathBuf, Digest>;

pub struct FileWatch {
    folder: PathBuf,
    modified: BTreeMap<PathBuf, Option<SystemTime>>,
    contents: BTreeMap<PathBuf, Contents>,
}

impl FileWatch {
    pub fn start(loaded: &LoadedScenario, folder: &Path) -> Result<Self, Error> {
        let workflow = &loaded.scenario.workflow;
        let before = |path: &PathBuf| {
            let contents = contents(&folder.join(path)).map_err(|error| {
                Error::new(format!(
                    "{}: cannot read {} before the run: {error}; correct `files_unchanged`",
                    Project::scenario_file(&loaded.name),
                    path.display()
                ))
            });
            Ok((path.clone(), contents?))
        };
        let named = workflow.files_exist.iter().chain(&workflow.files_unchanged);
        Ok(Self {
            folder: folder.to_owned(),
            modified: named.map(|path| (path.clone(), modified(&folder.join(path)))).collect(),
            contents: workflow.files_unchanged.iter().map(before).collect::<Result<_, Error>>()?,
        })
    }

    pub fn finish(&self) -> BTreeMap<PathBuf, FileFate> {
        self.modified.iter().map(|(path, &before)| (path.clone(), self.fate(path, before))).collect()
    }

    fn fate(&self, path: &Path, was_modified: Option<SystemTime>) -> FileFate {
        let full = self.folder.join(path);
        let Some(is_modified) = modified(&full) else { return FileFate::Absent };
        match self.contents.get(path).map(|before| (before, contents(&full))) {
            Some((_, Err(error))) => FileFate::Changed(vec![format!("it can no longer be read: {error}")]),
            Some((before, Ok(after))) if *before != after => {
                let files: BTreeSet<_> = before.keys().chain(after.keys()).collect();
                let inside = files.into_iter().filter(|file| !file.as_os_str().is_empty());
                let changed = inside.filter(|file| before.get(*file) != after.get(*file));
                FileFate::Changed(changed.map(|file| path.join(file).display().to_string()).collect())
            }
            _ if was_modified == Some(is_modified) => FileFate::Untouched,
            _ => FileFate::Written,
        }
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

fn contents(root: &Path) -> io::Result<Contents> {
    let mut contents = Contents::new();
    for entry in walkdir::WalkDir::new(root.canonicalize()?) {
        let entry = entry?;
        let digest = match entry.file_type() {
            kind if kind.is_file() => digest(entry.path())?,
            kind if kind.is_symlink() => {
                Digest::of([b"link", fs::read_link(entry.path())?.as_os_str().as_encoded_bytes()])
            }
            kind if kind.is_dir() => continue,
            // Reading a pipe or a device may never end.
            _ if entry.depth() == 0 => {
                return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a file"));
            }
            _ => continue,
        };
        let parts = entry.path().components();
        contents.insert(parts.clone().skip(parts.count() - entry.depth()).collect(), digest);
    }
    Ok(contents)
}

fn digest(path: &Path) -> io::Result<Digest> {
    let (file, mut digest, mut chunk) = (File::open(path)?, Digest::default(), Vec::new());
    while (&file).take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
        digest = digest.then(Digest::of([&chunk]));
        chunk.clear();
    }
    Ok(digest)
}
