//! Attaches a runner's plugin to the script `test` of a Node project, and keeps all that the script gives that runner.

use serde_json::Value;

/// Each runner, and the flags that attach its plugin with no change to the project's settings. As Jest's environment,
/// the plugin would miss a file that names its own.
const RUNNERS: [(&str, &str); 2] = [
    ("vitest", "--reporter=default --reporter=spendgate/vitest-reporter"),
    ("jest", "--testRunner=spendgate/jest-circus"),
];
const WATCH_FLAGS: [&str; 3] = ["--watch", "--watchAll", "--ui"];

/// How to run the tests once.
pub(super) enum Plan {
    /// The script `test`, with these flags after it.
    Script(&'static str),
    /// A line of shell, which is the script with the flags put in.
    Shell(String),
    /// A program that the project has installed, with its arguments.
    Program(String),
}

/// A command of a script that starts a runner.
struct Started {
    runner: &'static str,
    flags: &'static str,
    /// The command with the plugin attached, and with nothing that keeps it from ending.
    attached: String,
    takes_flags_last: bool,
}

impl Started {
    fn by(command: &str) -> Option<Self> {
        let words = Vec::from_iter(command.split(' '));
        let by_name = words.iter().enumerate().find_map(|(at, word)| {
            let program = word.rsplit('/').next()?.trim_end_matches(".js").trim_end_matches(".mjs");
            Some((at, *RUNNERS.iter().find(|(runner, _)| *runner == program)?))
        });
        let by_flag = || {
            Some((
                words.iter().position(|word| *word == "--test")?.checked_sub(1)?,
                ("node-test", "--import spendgate/node-test"),
            ))
        };
        let (at, (runner, mut flags)) = by_name.or_else(by_flag)?;
        let (start, given) = words.split_at(at + 1);
        // Jest takes only one test runner from its command line.
        if given.iter().any(|word| word.starts_with("--testRunner")) {
            flags = "--env=spendgate/jest";
        }
        let mut once = Vec::from_iter(given.iter().copied().filter(|word| !WATCH_FLAGS.contains(word)));
        if let Some(mode @ &mut ("watch" | "dev")) = once.first_mut().filter(|_| runner == "vitest") {
            *mode = "run";
        }
        // Node takes whatever follows a file for another file.
        let takes_flags_last = runner != "node-test" && once == given && !command.contains(['&', ';', '|']);
        Some(Self { runner, flags, attached: [start, &[flags], &once].concat().join(" "), takes_flags_last })
    }
}

/// The script that a command such as `npm run unit` runs, if that starts a runner.
fn script_run_by<'a>(command: &str, scripts: &'a Value) -> Option<&'a str> {
    let (["npm" | "pnpm" | "yarn", "run", name] | ["pnpm" | "yarn", name]) =
        Vec::from_iter(command.split_whitespace())[..]
    else {
        return None;
    };
    scripts[name].as_str().filter(|script| Started::by(script).is_some())
}

/// The runner, and how to run it. The script `test` is used where it can be, since it may set what the tests need.
pub(super) fn plan(scripts: &Value, dependencies: &[String]) -> Option<(&'static str, Plan)> {
    let own = scripts["test"].as_str().unwrap_or_default();
    let whole =
        Vec::from_iter(own.split(" && ").map(|command| script_run_by(command, scripts).unwrap_or(command)));
    let whole = whole.join(" && ");
    let commands = Vec::from_iter(whole.split(" && ").map(|command| (command, Started::by(command))));
    let started =
        Vec::from_iter(commands.iter().enumerate().filter_map(|(at, (_, it))| Some((at, it.as_ref()?))));
    let Some(&(at, last)) = started.last() else {
        let (runner, flags) =
            RUNNERS.iter().find(|(runner, _)| dependencies.iter().any(|name| name == runner))?;
        let once = if *runner == "vitest" { "run" } else { "" };
        return Some((runner, Plan::Program(format!("{runner} {once} {flags}"))));
    };
    if started.len() == 1 && at + 1 == commands.len() && last.takes_flags_last && whole == own {
        return Some((last.runner, Plan::Script(last.flags)));
    }
    // What follows the tests, such as a linter, is left out, unless it is within their quotes.
    let line = |count: usize| {
        let attached =
            commands[..count].iter().map(|(command, it)| it.as_ref().map_or(*command, |it| &it.attached));
        Vec::from_iter(attached).join(" && ")
    };
    let is_closed = |line: &String| {
        ['"', '\''].iter().all(|quote| line.matches(*quote).count() % 2 == 0)
            && line.matches('(').count() == line.matches(')').count()
    };
    Some((
        last.runner,
        Plan::Shell(Some(line(at + 1)).filter(is_closed).unwrap_or_else(|| line(commands.len()))),
    ))
}
