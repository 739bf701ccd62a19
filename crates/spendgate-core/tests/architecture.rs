//! Holds the source of core, `spendgate` and the command line to the shape that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

/// A folder of core imports only those before it.
const LAYERS: [&str; 10] =
    ["util", "ledger", "cost", "chaos", "replay", "budget", "stored", "analysis", "report", "judge"];

type Module = Vec<String>;

/// Each module's code, without comments and without its tests.
struct Crate(BTreeMap<Module, String>);

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

impl Crate {
    fn read(name: &str) -> Self {
        let (mut modules, mut folders) =
            (BTreeMap::new(), vec![(crates().join(name).join("src"), Module::new())]);
        while let Some((folder, parent)) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
                let own = [parent.clone(), vec![stem.clone()]].concat();
                if path.is_dir() {
                    folders.push((path, own));
                } else if path.extension().is_some_and(|it| it == "rs") && !stem.starts_with("test") {
                    let text = std::fs::read_to_string(&path).unwrap();
                    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                    let code = code.lines().filter(|line| !line.trim_start().starts_with("//"));
                    let module = if stem == "mod" || stem == "lib" { parent.clone() } else { own };
                    modules.insert(module, Vec::from_iter(code).join("\n"));
                }
            }
        }
        Self(modules)
    }

    /// The module that defines what `path` names, following re-exports.
    fn resolve(&self, from: &Module, path: &str) -> Module {
        let mut module = from.clone();
        for name in path.split("::") {
            let child = [module.clone(), vec![name.to_owned()]].concat();
            match name {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ => {
                    let imported =
                        imports(&self.0[&module]).into_iter().find(|it| it.ends_with(&format!("::{name}")));
                    let is_ours = |path: &String| {
                        let first = path.split("::").next().unwrap().to_owned();
                        ["crate", "super", "self"].contains(&&*first)
                            || self.0.contains_key(&[module.clone(), vec![first]].concat())
                    };
                    return imported
                        .filter(is_ours)
                        .map_or(module.clone(), |path| self.resolve(&module, &path));
                }
            }
        }
        module
    }

    /// Who uses whom among the files and folders of one folder. A folder's `mod.rs` is their common ground.
    fn edges(&self) -> BTreeSet<(Module, Module)> {
        let inline = Regex::new(r"\b(?:crate|super)(?:::\w+)+").unwrap();
        let mut edges = BTreeSet::new();
        for (module, code) in &self.0 {
            let imported =
                imports(code).into_iter().filter(|path| inline.find(path).is_some_and(|it| it.start() == 0));
            for path in imported.chain(inline.find_iter(code).map(|it| it.as_str().to_owned())) {
                let target = self.resolve(module, &path);
                let shared = module.iter().zip(&target).take_while(|(a, b)| a == b).count();
                if shared < module.len().min(target.len()) {
                    edges.insert((module[..=shared].to_vec(), target[..=shared].to_vec()));
                }
            }
        }
        edges
    }

    /// The edges that are left once every module that leads nowhere, or that nothing leads to, is taken away.
    fn cycles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let all = edges.clone();
            edges.retain(|(from, to)| all.iter().any(|it| it.0 == *to) && all.iter().any(|it| it.1 == *from));
            if edges == all {
                return edges
                    .iter()
                    .map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/")))
                    .collect();
            }
        }
    }
}

/// The paths of a module's `use` lines, with their braces multiplied out.
fn imports(code: &str) -> Vec<String> {
    let (mut paths, mut prefixes) = (Vec::new(), Vec::new());
    let statements =
        code.split(';').filter_map(|statement| statement.rsplit_once("use ")).map(|(_, tree)| tree);
    for piece in statements.flat_map(|tree| tree.split_inclusive(['{', '}', ','])) {
        let name = piece.trim_end_matches(['{', '}', ',']).trim();
        if piece.ends_with('{') {
            prefixes.push(name);
            continue;
        }
        paths.extend((!name.is_empty()).then(|| prefixes.concat() + name));
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

#[test]
fn a_folder_of_core_imports_only_those_before_it() {
    let core = Crate::read("spendgate-core");
    let folders: BTreeSet<&str> = core.0.keys().filter_map(|module| Some(&**module.first()?)).collect();
    assert_eq!(folders, BTreeSet::from(LAYERS));
    let layer = |module: &Module| LAYERS.iter().position(|name| *name == module[0]);
    for (from, to) in core.edges() {
        assert!(layer(&to) <= layer(&from), "{from:?} imports {to:?}");
    }
}

#[test]
fn no_module_is_in_an_import_cycle() {
    for name in ["spendgate-core", "spendgate", "spendgate-cli"] {
        assert_eq!(Crate::read(name).cycles(), [""; 0], "in {name}");
    }
}

#[test]
fn a_cycle_is_found_through_re_exports() {
    let modules = [
        ("", "pub use a::A;"),
        ("a", "pub use self::inner::A;"),
        ("a/inner", "use crate::{b::{B, C}};"),
        ("b", "fn make() -> crate::A {}"),
        ("c", "use super::A;"),
    ];
    let module = |path: &str| path.split('/').filter(|it| !it.is_empty()).map(str::to_owned).collect();
    let made_up = Crate(modules.map(|(path, code)| (module(path), code.to_owned())).into());
    assert_eq!(made_up.cycles(), ["a -> b", "b -> a"]);
}

#[test]
fn only_the_judge_sets_a_verdict_or_changes_a_severity() {
    let sets =
        Regex::new(r"\.(verdict|severity) = |\b(Report|RunReport|Rung|Self) \{[^{}]*\bverdict[,:]").unwrap();
    let setters = |name: &'static str| {
        let modules = Crate::read(name).0.into_iter().filter(|(_, code)| {
            // A struct's own definition names its fields too.
            sets.find_iter(code).any(|found| !code[..found.start()].ends_with("struct "))
        });
        modules
            .map(|(module, _)| format!("{name}/{}", module.first().map_or("lib", String::as_str)))
            .collect::<Vec<_>>()
    };
    let all = ["spendgate-core", "spendgate", "spendgate-cli", "spendgate-import", "spendgate-report"];
    let setters: BTreeSet<String> = all.into_iter().flat_map(setters).collect();
    assert_eq!(setters, BTreeSet::from(["spendgate-core/judge".to_owned()]));
}
