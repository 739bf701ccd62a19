//! What a project is built and tested with, as its files say. Nothing here touches the disk.

mod node;
mod python;
mod test_script;
#[cfg(test)]
mod tests;
mod variables;
mod versions;

use std::path::Path;

pub(super) use node::Node;
pub(super) use python::{DEFAULT_PYTHON, Python, PythonManager};
use spendgate::Error;
pub(super) use variables::Variables;

/// A folder of the repository.
#[derive(Clone, Copy)]
pub(super) struct Folder<'a> {
    /// From the top of the repository.
    pub(super) path: &'a Path,
    /// Gives the text of the file at a path from the top of the repository.
    pub(super) files: &'a dyn Fn(&Path) -> Option<String>,
}

impl<'a> Folder<'a> {
    fn read(self, name: &str) -> Option<String> {
        (self.files)(&self.path.join(name))
    }

    fn has(self, name: &str) -> bool {
        self.read(name).is_some()
    }

    /// This folder and those above it, where a workspace keeps its lock file and its pinned versions.
    fn upwards(self) -> impl Iterator<Item = Folder<'a>> {
        self.path.ancestors().map(move |path| Folder { path, ..self })
    }

    fn nearest(self, name: &str) -> Option<String> {
        self.upwards().find_map(|folder| folder.read(name))
    }

    fn parse<T, E: std::fmt::Display>(
        self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        self.read(name).map(|text| parse(&text)).transpose().map_err(|why| {
            let file = self.path.join(name);
            Error::new(format!("cannot read {}; mend it, and run this again: {why}", file.display()))
        })
    }
}

/// A project's tests.
#[derive(Debug)]
pub(super) struct Suite {
    pub(super) runner: &'static str,
    pub(super) command: Vec<String>,
    /// How to install the runner's plugin, if the project lacks it.
    pub(super) missing_plugin: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Stack {
    pub(super) python: Option<Python>,
    pub(super) node: Option<Node>,
    pub(super) has_rust: bool,
    /// Where a lock file has spendgate from, as pip names it.
    pub(super) locked_source: Option<String>,
}

impl Stack {
    /// Reads the nearest folder at or above `start` that has a manifest.
    pub(super) fn read(start: Folder) -> Result<Self, Error> {
        for folder in start.upwards() {
            let (python, node) = (Python::read(folder)?, Node::read(folder)?);
            let has_rust = folder.has("Cargo.toml") || folder.has("Cargo.lock");
            if python.is_some() || node.is_some() || has_rust {
                return Ok(Self { python, node, has_rust, locked_source: locked_source(folder) });
            }
        }
        Ok(Self::default())
    }

    pub(super) fn suites(&self) -> impl Iterator<Item = &Suite> {
        let of_python = self.python.iter().flat_map(|python| &python.suite);
        of_python.chain(self.node.iter().flat_map(|node| &node.suite))
    }
}

/// The value at a dotted path of a TOML file.
fn lookup<'a>(table: &'a toml::Table, path: &str) -> Option<&'a toml::Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

/// The project's tests need the very release of spendgate that it has locked. The three files have one layout.
fn locked_source(start: Folder) -> Option<String> {
    let source_in = |folder: Folder, file: &str| {
        let lock: toml::Table = folder.read(file)?.parse().ok()?;
        let mut packages = lock.get("package")?.as_array()?.iter();
        let is_ours =
            |package: &&toml::Value| package.get("name").and_then(toml::Value::as_str) == Some("spendgate");
        let source = packages.find(is_ours)?.get("source")?;
        let field = |name: &str| source.get(name)?.as_str();
        if let Some(url) = source.as_str().and_then(|text| text.strip_prefix("git+")).or(field("git")) {
            let (address, commit) = url.split_once('#')?;
            return Some(format!("git+{}@{commit}", address.split('?').next()?));
        }
        match (field("path").or(field("url"))?, field("resolved_reference")) {
            (address, Some(commit)) => Some(format!("git+{address}@{commit}")),
            (url, None) if url.contains("://") => Some(url.to_owned()),
            (path, None) => Some(folder.path.join(path).to_string_lossy().into_owned()),
        }
    };
    let locks = ["Cargo.lock", "uv.lock", "poetry.lock"];
    start.upwards().find_map(|folder| locks.iter().find_map(|file| source_in(folder, file)))
}

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}
