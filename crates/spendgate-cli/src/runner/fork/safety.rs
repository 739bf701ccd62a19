//! Decides whether a fork is as good as a fresh process. It is if all that came before it stayed within the process,
//! since a fork gets its own copy of that and of nothing else. What is not known to be harmless is an obstacle.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use spendgate_core::budget::{Command, Scenario};

/// Programs whose subcommand `run` only starts a command in the project's environment.
const LAUNCHERS: [&str; 2] = ["uv", "poetry"];
const LAUNCHER_FLAGS_WITH_A_VALUE: [&str; 7] =
    ["--directory", "--extra", "--group", "--package", "--project", "--python", "--with"];
/// The plugin's messages that a fork can send again, for the session of its own run.
const REPEATABLE_MESSAGES: [&str; 3] = ["worker", "end", "deselected"];
/// Python's audit events that change nothing outside the process. A socket that stays open is found as an open file.
const HARMLESS_EVENTS: [&str; 15] = [
    "os.chdir",
    "os.fwalk",
    "os.getxattr",
    "os.listdir",
    "os.listxattr",
    "os.putenv",
    "os.scandir",
    "os.unsetenv",
    "os.walk",
    "socket.__new__",
    "socket.bind",
    "socket.getaddrinfo",
    "socket.gethostbyaddr",
    "socket.gethostname",
    "sqlite3.connect/handle",
];
/// Python's standard library asks these about the machine.
const HARMLESS_PROGRAMS: [&str; 2] = ["ldconfig", "uname"];
const DEVICES: [&str; 2] = ["/dev/null", "/dev/urandom"];

/// What the plugin reports once the suite is collected.
#[derive(Deserialize)]
pub(super) struct Offer {
    effects: Vec<Effect>,
    /// The routes of the messages that it has sent to the proxy.
    told: Vec<String>,
    /// The descriptors of its socket to us, and of the files in which pytest catches output.
    own_files: Vec<u32>,
    has_timer: bool,
}

/// An audit event of Python's, or else `write` or `create` for a file that was opened.
#[derive(Deserialize)]
struct Effect {
    event: String,
    /// Empty if the event names none.
    path: PathBuf,
    existed: bool,
}

/// Services, a workspace and `verify` mean that each run has a state of its own outside its process.
pub(super) fn allows_forks(scenario: &Scenario) -> bool {
    scenario.services.is_empty()
        && scenario.workspace.is_none()
        && scenario.verify.is_none()
        && scenario.command.as_ref().is_some_and(is_only_pytest)
}

/// Any other command may do work before or after pytest, which a fork would skip.
fn is_only_pytest(command: &Command) -> bool {
    fn name(program: &str) -> &str {
        program.rsplit('/').next().unwrap_or_default()
    }
    let words = Vec::from_iter([&command.program].into_iter().chain(&command.arguments).map(String::as_str));
    let mut words = &words[..];
    if let [launcher, "run", rest @ ..] = words
        && LAUNCHERS.contains(&name(launcher))
    {
        words = rest;
        while let [flag, rest @ ..] = words
            && flag.starts_with('-')
        {
            words = rest.get(usize::from(LAUNCHER_FLAGS_WITH_A_VALUE.contains(flag))..).unwrap_or_default();
        }
    }
    match words {
        [python, rest @ ..] if name(python).starts_with("python") => {
            let flags = rest.iter().take_while(|word| word.starts_with('-') && **word != "-m").count();
            rest[flags..].starts_with(&["-m", "pytest"])
        }
        [program, ..] => name(program) == "pytest",
        [] => false,
    }
}

impl Offer {
    /// Why the process with this id must not be forked, if there is a reason. `outputs` are its stdout and stderr.
    pub(super) fn obstacle(&self, id: u32, outputs: &[PathBuf]) -> Option<String> {
        if self.told.iter().any(|route| !REPEATABLE_MESSAGES.contains(&route.as_str())) {
            return Some("it uses a tool, a case or a cassette before its first test".into());
        }
        if let Some(Effect { event, path, .. }) = lasting(&self.effects) {
            let what = format!("{event} {}", path.display());
            return Some(format!(
                "it has an effect before its first test ({})",
                what.trim_end().escape_debug()
            ));
        }
        let held = if self.has_timer { Ok(Some("a timer".into())) } else { self.held_by(id, outputs) };
        match held {
            Ok(held) => held.map(|held| format!("it holds {held} before its first test")),
            Err(error) => Some(format!("its process cannot be inspected ({error})")),
        }
    }

    /// What the process holds that its forks would lack, or would share.
    fn held_by(&self, id: u32, outputs: &[PathBuf]) -> std::io::Result<Option<String>> {
        let process = PathBuf::from(format!("/proc/{id}"));
        if fs::read_dir(process.join("task"))?.count() > 1 {
            return Ok(Some("a second thread".into()));
        }
        let maps = fs::read(process.join("maps"))?;
        let is_shared =
            |line: &str| line.split(' ').nth(1).is_some_and(|mode| mode.contains('w') && mode.ends_with('s'));
        if String::from_utf8_lossy(&maps).lines().any(is_shared) {
            return Ok(Some("shared memory".into()));
        }
        // A fresh process would share with the others what it inherits from us.
        let mut harmless = HashSet::<PathBuf>::from_iter(open_files(Path::new("/proc/self"))?);
        harmless.retain(|file| !file.to_string_lossy().starts_with("anon_inode:"));
        harmless.extend(DEVICES.map(PathBuf::from));
        harmless.extend(outputs.iter().filter_map(|file| file.canonicalize().ok()));
        harmless.extend(
            self.own_files.iter().filter_map(|file| process.join(format!("fd/{file}")).read_link().ok()),
        );
        let other = open_files(&process)?.find(|file| !harmless.contains(file));
        Ok(other.map(|file| format!("{} open", file.to_string_lossy().escape_debug())))
    }
}

fn open_files(process: &Path) -> std::io::Result<impl Iterator<Item = PathBuf> + use<>> {
    Ok(fs::read_dir(process.join("fd"))?.filter_map(|entry| entry.ok()?.path().read_link().ok()))
}

/// Whether a fork has left a new file outside the folder of its run, by the `journal` of its effects. A fresh process
/// might clear that away as it starts, and the next fork would not.
pub(super) fn leaves_a_file(journal: &str, run_folder: &Path) -> bool {
    let is_kept_by_pytest = |path: &Path| {
        let is_its_own =
            |name: &str| name == "__pycache__" || name == ".pytest_cache" || name.starts_with("pytest-of-");
        path.iter().any(|name| is_its_own(&name.to_string_lossy()))
    };
    let effects = journal.lines().flat_map(serde_json::from_str::<Effect>);
    let mut left = effects.filter(|effect| !effect.existed).flat_map(|effect| effect.path.canonicalize());
    let run_folder = run_folder.canonicalize().unwrap_or_else(|_| run_folder.to_owned());
    left.any(|path| !path.starts_with(&run_folder) && !is_kept_by_pytest(&path))
}

/// The first effect that a fresh process would have again, and a fork would not.
fn lasting(effects: &[Effect]) -> Option<&Effect> {
    let is_scratch = |effect: &&Effect| {
        matches!(&*effect.event, "create" | "os.mkdir")
            && !effect.existed
            && !effect.path.is_symlink()
            && !effect.path.exists()
    };
    let scratch = HashSet::<&Path>::from_iter(effects.iter().filter(is_scratch).map(|effect| &*effect.path));
    let is_harmless = |Effect { event, path, existed }: &Effect| {
        let is_named = |names: &[&str]| names.iter().any(|name| path.ends_with(name));
        let by_its_kind = match &**event {
            // To open a folder for writing makes a file with no name.
            "os.mkdir" | "create" | "write" => *existed && (path.is_dir() || is_named(&DEVICES)),
            "sqlite3.connect" => is_named(&[":memory:"]),
            "subprocess.Popen" | "os.posix_spawn" => is_named(&HARMLESS_PROGRAMS),
            other => HARMLESS_EVENTS.contains(&other),
        };
        by_its_kind || path.ancestors().any(|outer| scratch.contains(outer) || outer.ends_with("__pycache__"))
    };
    effects.iter().find(|effect| !is_harmless(effect))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_that_does_nothing_but_run_pytest_is_forked() {
        for (line, expected) in [
            ("pytest", true),
            (".venv/bin/pytest -x tests", true),
            ("python3.12 -B -m pytest -p spendgate", true),
            ("uv run --locked --group test python -m pytest", true),
            ("poetry run pytest", true),
            ("uv run --with pytest ./both-suites.sh", false),
            ("uv run --frozen ./with-database.sh pytest", false),
            ("uv run --group", false),
            ("./with-database.sh pytest", false),
            ("sh -c pytest", false),
            ("python prepare.py -m pytest", false),
            ("python -m coverage run -m pytest", false),
            ("tox", false),
        ] {
            let command = Command::from_words(line.split(' ').map(String::from).collect()).unwrap();
            assert_eq!(is_only_pytest(&command), expected, "{line}");
        }
    }

    #[test]
    fn an_effect_lasts_unless_it_is_known_not_to() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("kept")).unwrap();
        for (effects, lasts) in [
            (
                &[("os.mkdir", "gone", false), ("write", "gone/a", false), ("shutil.rmtree", "gone", true)][..],
                false,
            ),
            (&[("create", "gone", false), ("os.remove", "gone", true)], false),
            (&[("os.mkdir", "kept", true), ("os.listdir", "kept", true)], false),
            (&[("write", "__pycache__/a.pyc", false), ("write", "/dev/null", true)], false),
            (&[("sqlite3.connect", ":memory:", false), ("subprocess.Popen", "/sbin/ldconfig", true)], false),
            (&[("os.mkdir", "kept", false)], true),
            (&[("os.remove", "gone", false)], true),
            (&[("write", "kept/state.json", true)], true),
            (&[("sqlite3.connect", "shop.db", true)], true),
            (&[("subprocess.Popen", "alembic", false)], true),
            (&[("os.of_a_later_python", "kept", true)], true),
        ] {
            let effect = |&(event, path, existed): &(&str, &str, bool)| Effect {
                event: event.into(),
                path: folder.path().join(path),
                existed,
            };
            assert_eq!(lasting(&Vec::from_iter(effects.iter().map(effect))).is_some(), lasts, "{effects:?}");
        }
    }
}
