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
                if stem.starts_with("test") {
                    continue;
                } else if path.is_dir() {
                    folders.push((path, own));
                } else if path.extension().is_some_and(|extension| extension == "rs") {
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
                    let imported = imports(&self.0[&module])
                        .into_iter()
                        .find(|path| path.ends_with(&format!("::{name}")));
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
            let imported = imports(code)
                .into_iter()
                .filter(|path| inline.find(path).is_some_and(|found| found.start() == 0));
            for path in imported.chain(inline.find_iter(code).map(|found| found.as_str().to_owned())) {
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
            edges.retain(|(from, to)| {
                all.iter().any(|edge| edge.0 == *to) && all.iter().any(|edge| edge.1 == *from)
            });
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
    let module = |path: &str| path.split('/').filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let made_up = Crate(modules.map(|(path, code)| (module(path), code.to_owned())).into());
    assert_eq!(made_up.cycles(), ["a -> b", "b -> a"]);
}

/// The modules of all the crates in whose code `is_found` finds something.
fn modules_where(is_found: impl Fn(&str) -> bool) -> Vec<String> {
    let all = ["spendgate-core", "spendgate", "spendgate-cli", "spendgate-import", "spendgate-report"];
    let mut found = Vec::new();
    for name in all.into_iter().chain(["spendgate-wire"]) {
        let modules = Crate::read(name).0.into_iter().filter(|(_, code)| is_found(code));
        found.extend(modules.map(|(module, _)| format!("{name}/{}", module.join("/"))));
    }
    found
}

#[test]
fn only_the_judge_sets_a_verdict() {
    let sets = Regex::new(r"\.verdict = |\b(Report|RunReport|Rung|Self) \{[^{}]*\bverdict[,:]").unwrap();
    // A struct's own definition names its fields too.
    let setters =
        modules_where(|code| sets.find_iter(code).any(|found| !code[..found.start()].ends_with("struct ")));
    assert!(!setters.is_empty());
    assert!(setters.iter().all(|module| module.starts_with("spendgate-core/judge/")), "{setters:?}");
}

#[test]
fn a_finding_gets_its_severity_when_it_is_drafted_and_when_it_is_graded() {
    let assigns = Regex::new(r"\.severity(\s*=[^=>]|[^=;{}()]*\)\s*=[^=>])|&mut [\w.]*\.severity\b").unwrap();
    for code in ["finding.severity = Warn;", "(a.severity, a.known) = (Warn, true);", "&mut finding.severity"]
    {
        assert!(assigns.is_match(code), "{code}");
    }
    assert!(!assigns.is_match("finding.severity == Warn"));
    assert_eq!(modules_where(|code| assigns.is_match(code)), [""; 0]);

    let builds = Regex::new(r"[^>][ (](Finding|Self) \{([^{}()]|\([^()]*\))*\bseverity[,:]").unwrap();
    assert_eq!(
        modules_where(|code| builds.is_match(code)),
        ["spendgate-core/budget/finding", "spendgate-core/judge/grade"]
    );
}

#[test]
fn only_the_migration_tests_a_stored_formats_number() {
    let (format, number) = (r"(\w+\.)*format\b", r"(\d|(\w+::)*CURRENT\b)");
    let forms = [
        format!(r"\b{format}\s*([=!<>]=|[<>])\s*{number}"),
        format!(r"{number}\s*([=!<>]=|[<>])\s*{format}[^!(]"),
        format!(r"\bmatch {format} \{{\s*{number}"),
        format!(r"matches!\({format}, {number}"),
    ];
    let compares = Regex::new(&forms.join("|")).unwrap();
    for code in
        ["header.format < 2", "migrate::CURRENT == format {", "match format {\n 1", "matches!(format, 1)"]
    {
        assert!(compares.is_match(code), "{code}");
    }
    assert_eq!(modules_where(|code| compares.is_match(code)), ["spendgate-core/stored/migrate"]);
}
