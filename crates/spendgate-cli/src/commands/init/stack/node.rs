//! A Node project: npm, pnpm or yarn, and vitest, Jest or `node:test`.

use std::path::PathBuf;

use serde_json::Value;
use spendgate::Error;

use super::test_script::{self, Plan};
use super::{Folder, Suite, versions, words};

/// An older Node's `fetch` cannot be intercepted, so the newer ones come first.
const PREFERRED: [&str; 5] = ["24", "26", "22", "25", "20"];
const LOCKS: [(&str, NodeManager); 4] = [
    ("pnpm-lock.yaml", NodeManager::Pnpm),
    ("yarn.lock", NodeManager::YarnClassic),
    ("package-lock.json", NodeManager::Npm),
    ("npm-shrinkwrap.json", NodeManager::Npm),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeManager {
    Npm,
    Pnpm,
    YarnClassic,
    /// Yarn 2 or later.
    Yarn,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) version: String,
    pub(crate) manager: NodeManager,
    /// What npm installs to get the manager, such as `pnpm@10.2.0`.
    pub(crate) manager_package: Option<String>,
    /// Where `install` runs, from the top of the repository.
    pub(crate) folder: PathBuf,
    pub(crate) install: Vec<String>,
    pub(crate) dependencies: Vec<String>,
    pub(crate) suite: Option<Suite>,
}

impl NodeManager {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Npm => "npm",
            Self::Pnpm => "pnpm",
            Self::YarnClassic | Self::Yarn => "yarn",
        }
    }

    fn install(self, is_locked: bool) -> Vec<String> {
        words(match (self, is_locked) {
            (Self::Npm, true) => "npm ci",
            (Self::Npm, false) => "npm install",
            (Self::Pnpm, true) => "pnpm install --frozen-lockfile",
            (Self::Pnpm, false) => "pnpm install",
            (Self::YarnClassic, true) => "yarn install --frozen-lockfile",
            (Self::YarnClassic, false) => "yarn install",
            (Self::Yarn, true) => "yarn install --immutable",
            (Self::Yarn, false) => "yarn install --no-immutable",
        })
    }

    fn package(self, version: Option<String>) -> Option<String> {
        let (name, usual) = match self {
            Self::Npm => return None,
            Self::Pnpm => ("pnpm", "latest"),
            Self::YarnClassic => ("yarn", "1"),
            Self::Yarn => ("@yarnpkg/cli-dist", "latest"),
        };
        Some(format!("{name}@{}", version.as_deref().unwrap_or(usual)))
    }

    /// Runs the script `test` with more flags.
    fn test_script(self, flags: &str) -> Vec<String> {
        let separator = if self == Self::Npm && !flags.is_empty() { "--" } else { "" };
        words(&format!("{} test {separator} {flags}", self.name()))
    }

    /// Runs a program that the project has installed.
    fn program(self, line: &str) -> Vec<String> {
        let start = match self {
            Self::Npm => "npx --no --",
            Self::Pnpm => "pnpm exec",
            Self::YarnClassic | Self::Yarn => "yarn run",
        };
        words(&format!("{start} {line}"))
    }

    /// Runs a line of shell as it would run a script.
    fn shell(self, line: String) -> Vec<String> {
        let start = match self {
            Self::Npm => "npx --call",
            Self::Pnpm => "pnpm exec sh -c",
            Self::YarnClassic => "yarn exec -- sh -c",
            Self::Yarn => "yarn exec",
        };
        [words(start), vec![line]].concat()
    }
}

/// The manager, its version, and the folder of its lock file. `named` is a manifest's `packageManager`.
fn manager<'a>(start: Folder<'a>, named: Option<&str>) -> (NodeManager, Option<String>, Option<Folder<'a>>) {
    let (name, version) = named.and_then(|named| named.split_once('@')).unzip();
    let version = version.and_then(|version| versions::exact(version.split('+').next()?));
    let named = LOCKS.iter().map(|&(_, manager)| manager).find(|manager| Some(manager.name()) == name);
    let locks = || LOCKS.iter().filter(|(_, manager)| named.is_none_or(|named| named == *manager));
    let found = start
        .upwards()
        .find_map(|folder| locks().find_map(|&(file, manager)| Some((manager, folder, folder.read(file)?))));
    let (manager, folder, lock) = match found {
        Some((manager, folder, lock)) => (manager, Some(folder), lock),
        None => (named.unwrap_or(NodeManager::Npm), None, String::new()),
    };
    let is_modern_yarn = match &version {
        Some(version) => !version.starts_with("1."),
        None => lock.contains("__metadata:") || start.nearest(".yarnrc.yml").is_some(),
    };
    match manager {
        NodeManager::YarnClassic if is_modern_yarn => (NodeManager::Yarn, version, folder),
        NodeManager::Pnpm => (manager, version.or_else(|| pnpm_version(start, &lock)), folder),
        _ => (manager, version, folder),
    }
}

/// The pnpm that made the project's `node_modules`, or else the last that reads an old lock file.
fn pnpm_version(start: Folder, lock: &str) -> Option<String> {
    let installed = start.nearest("node_modules/.modules.yaml").and_then(|state| {
        let line = state.lines().find(|line| line.contains("packageManager"))?;
        versions::exact(line.split_once("pnpm@")?.1.trim_end_matches(['"', ',']))
    });
    installed.or_else(|| {
        let format = lock.lines().find_map(|line| line.strip_prefix("lockfileVersion:"))?;
        let major = format.trim().trim_start_matches(['\'', '"']).split('.').next()?;
        [("5", "7"), ("6", "8")].iter().find(|(of, _)| *of == major).map(|(_, pnpm)| (*pnpm).to_owned())
    })
}

/// The runner, and the command that runs it once with its plugin.
fn tests(
    manager: NodeManager,
    scripts: &Value,
    dependencies: &[String],
) -> Option<(&'static str, Vec<String>)> {
    let (runner, plan) = test_script::plan(scripts, dependencies)?;
    let command = match plan {
        Plan::Script(flags) => manager.test_script(flags),
        Plan::Shell(line) => manager.shell(line),
        Plan::Program(line) => manager.program(&line),
    };
    Some((runner, command))
}

impl Node {
    pub(super) fn read(folder: Folder) -> Result<Option<Self>, Error> {
        let parse = |folder: Folder| folder.parse("package.json", |text| serde_json::from_str::<Value>(text));
        let Some(manifest) = parse(folder)? else { return Ok(None) };
        let manifests = Vec::from_iter(folder.upwards().filter_map(|above| parse(above).ok()?));
        let nearest = |pointer: &str| manifests.iter().find_map(|above| above.pointer(pointer)?.as_str());
        let (manager, manager_version, locked_in) = manager(folder, nearest("/packageManager"));

        let lists = ["dependencies", "devDependencies"].map(|list| manifest[list].as_object());
        let dependencies = Vec::from_iter(lists.into_iter().flatten().flat_map(|list| list.keys().cloned()));
        let has_plugin = manifests.iter().any(|above| {
            ["dependencies", "devDependencies"].iter().any(|list| above[list].get("spendgate").is_some())
        });
        let add = match manager {
            NodeManager::Npm => "npm install --save-dev ",
            NodeManager::Pnpm if folder.has("pnpm-workspace.yaml") => "pnpm add --save-dev --workspace-root ",
            NodeManager::Pnpm => "pnpm add --save-dev ",
            NodeManager::YarnClassic | NodeManager::Yarn => "yarn add --dev spendgate@file:",
        };
        let add = format!("{add}./spendgate-{}.tgz", env!("CARGO_PKG_VERSION"));
        let script = manifest["scripts"]["test"].as_str().unwrap_or_default();
        let suite = match tests(manager, &manifest["scripts"], &dependencies) {
            Some((runner, command)) => {
                Some(Suite { runner, command, missing_plugin: (!has_plugin).then_some(add) })
            }
            // `npm init` writes a script that says this.
            None if script.is_empty() || script.contains("no test specified") => None,
            None => Some(Suite { runner: "node", command: manager.test_script(""), missing_plugin: None }),
        };
        let range = nearest("/devEngines/runtime/version").or(nearest("/engines/node"));
        let version = versions::pinned(folder, &[".nvmrc", ".node-version"], &["node", "nodejs"])
            .or_else(|| versions::exact(nearest("/volta/node")?))
            .or_else(|| versions::within(range?, &PREFERRED))
            .unwrap_or(PREFERRED[0].into());
        Ok(Some(Self {
            version,
            manager,
            manager_package: manager.package(manager_version),
            folder: locked_in.unwrap_or(folder).path.to_owned(),
            install: manager.install(locked_in.is_some()),
            dependencies,
            suite,
        }))
    }
}
