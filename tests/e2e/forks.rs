//! Runs under faults as forks of one pytest. Each run's test notes whether it is in the process that imported it.

use std::collections::BTreeSet;
use std::fs::File;

use rustix::process::Signal;
use serde_json::json;
use spendgate_tests::{Outcome, Project, Provider, Reply, Runtime, items, text, wait_until};

use crate::support::project;

/// Its client has the proxy's address and the run's authority from the time of the import.
const SUITE: &str = r#"
import json, os, random, ssl, subprocess, sys, time, urllib.request as web
import spendgate

IMPORTER = os.getpid()
client = web.build_opener(web.HTTPSHandler(context=ssl.create_default_context()))

def is_fork():
    return os.getpid() != IMPORTER

def ask(url="https://api.openai.com/v1"):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Is order A1 damaged?"}]})
    headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    # A client that states its timeout is not made to sit out an endless silence.
    headers["x-stainless-read-timeout"] = "600"
    return json.load(client.open(web.Request(url + "/chat/completions", body.encode(), headers)))

@spendgate.tool
def refund(order):
    return {"refunded": order}

def settle():
    ask()
    refund("A1")

def before():
    pass

def on_error(error):
    pass

def test_refund():
    with open("runs", "a") as runs:
        print("fork" if is_fork() else "fresh", os.environ["SPENDGATE_RUN_DIR"], file=runs)
    before()
    try:
        settle()
    except Exception as error:
        on_error(error)
        raise
"#;
const PYTEST: &str = "PYTHON -m pytest -p no:cacheprovider -p spendgate";
const SWEEP: &str =
    "chaos --only auth-error,quota-exhausted,context-overflow,tool-timeout,tool-error --jobs 2";
const RUNS: usize = 12;
const RESENDS: &str = "def on_error(error):\n    if isinstance(error, TimeoutError): refund('A1')";

struct Suite {
    project: Project,
    provider: Provider,
}

impl Suite {
    /// `more` is added to the end of the test's file.
    fn recorded(more: &str) -> Self {
        let provider = Provider::with().model(|_| Reply::text("Yes.")).start();
        let project = project().upstream(&provider).env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
        let suite = Self { project, provider };
        suite.set(more).run_by(&Vec::from_iter(PYTEST.split(' ')), true);
        suite.project.spendgate("baseline refresh --live").assert_exit(0);
        suite
    }

    fn set(&self, more: &str) -> &Self {
        self.project.write("test_shop.py", format!("{SUITE}\n{more}\n"));
        self
    }

    fn run_by(&self, command: &[&str], parallel: bool) -> &Self {
        let command =
            json!(Vec::from_iter(command.iter().map(|word| word.replace("PYTHON", &Runtime::python()))));
        let rules = format!("intercept = true\nparallel = {parallel}\n[tools.refund]\nonce = true");
        self.project.write("budgets/shop.toml", format!("command = {command}\n{rules}"));
        self
    }

    /// The outcome, and how many runs were forks and how many fresh processes.
    fn count(&self, line: &str) -> (Outcome, usize, usize) {
        let outcome = self.project.write("runs", "").judge(line);
        let runs = self.project.read("runs");
        let folders = BTreeSet::from_iter(runs.lines().filter_map(|run| Some(run.split_once(' ')?.1)));
        assert_eq!(folders.len(), runs.lines().count(), "two runs had one folder: {runs}");
        let forks = runs.lines().filter(|run| run.starts_with("fork")).count();
        (outcome, forks, folders.len() - forks)
    }
}

/// Each run's verdict, faults and findings.
fn judged(outcome: &Outcome) -> Vec<String> {
    let of = |list, key| Vec::from_iter(items(list).iter().map(|it| it.get(key).cloned()));
    let runs = outcome.runs().into_iter().map(|run| run.json);
    runs.map(|run| {
        json!([run["verdict"], of(&run["ledger"], "fault"), of(&run["findings"], "message")]).to_string()
    })
    .collect()
}

fn failures(outcome: &Outcome) -> usize {
    outcome.runs().iter().filter(|run| text(&run.json["verdict"]) != "pass").count()
}

#[test]
#[ignore = "needs the wheel"]
fn forks_side_by_side_find_what_fresh_processes_do_and_each_failure_is_confirmed() {
    let suite = Suite::recorded("");
    let (sound, forks, fresh) = suite.count(SWEEP);
    // Two fresh runs are undisturbed, and two forks are compared with them.
    assert_eq!((sound.assert_exit(0).runs().len(), forks, fresh), (RUNS, RUNS + 2, 2), "{sound}");

    let goes_round = format!("    if getattr(error, 'code', 0) == 401: ask('{}/v1')", suite.provider.url());
    let (forked, forks, fresh) = suite.set(&format!("{RESENDS}\n{goes_round}")).count(SWEEP);
    forked.assert_mentions("double-effect").assert_mentions("direct-call");
    assert_eq!((forks, fresh), (RUNS + 2, 2 + failures(&forked)), "{forked}");

    let (wrapped, forks, _) = suite.run_by(&["sh", "-c", &format!("exec {PYTEST}")], true).count(SWEEP);
    assert_eq!((judged(&wrapped), forks), (judged(&forked), 0));
    assert_eq!(suite.provider.take_bill().requests, 1);
}

#[test]
#[ignore = "needs the wheel"]
fn the_baseline_under_faults_its_gate_and_many_runs_of_a_profile_are_forked() {
    let suite = Suite::recorded("");
    suite.project.write("fault.toml", "[[fault]]\nkind = 'auth-error'\ncall = 1");
    let (_, forks, fresh) = suite.count("chaos --profile fault.toml --runs 12 --jobs 2");
    assert_eq!((forks, fresh), (14, 1));

    for line in ["baseline refresh --chaos", "gate"] {
        let (outcome, forks, fresh) = suite.count(line);
        assert!(outcome.code == Some(0) && forks > fresh, "{forks} forks, {fresh} fresh\n{outcome}");
    }
    let (worse, ..) = suite.set(RESENDS).count("gate");
    worse.assert_exit(1).assert_mentions("worse-under-faults");
    assert!(suite.project.read("runs").lines().last().unwrap().starts_with("fresh"));
}

#[test]
#[ignore = "needs the wheel"]
fn a_suite_that_does_more_than_import_is_not_forked() {
    const FEW: &str = "chaos --only auth-error,quota-exhausted,tool-error --jobs 2";
    let suite = Suite::recorded("");
    for (more, reason) in [
        (
            "import threading; threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
            "a second thread",
        ),
        ("import asyncio; loop = asyncio.new_event_loop()", " open before"),
        ("import tempfile; store = tempfile.mkdtemp()", "(os.mkdir "),
        ("import sqlite3; sqlite3.connect('shop.db').close()", "(sqlite3.connect "),
        ("import mmap; counter = mmap.mmap(-1, 8)", "shared memory"),
        ("import contextlib\nwith contextlib.suppress(OSError): os.remove('memory.json')", "(os.remove "),
    ] {
        let (outcome, forks, _) = suite.set(more).count(FEW);
        assert_eq!(forks, 0, "{outcome}");
        outcome.assert_exit(0).assert_mentions(reason);
    }
    let migrates = "os.system('true postgres://shop:Zk29dP01aaQx@db.test/shop')";
    let (outcome, forks, _) = suite.set(migrates).count(FEW);
    outcome.assert_mentions("(os.system)");
    assert!(forks == 0 && !outcome.to_string().contains("Zk29dP01aaQx"), "{outcome}");
    let with_xdist = Vec::from_iter(PYTEST.split(' ').chain(["-pxdist", "-n1"]));
    let (outcome, forks, _) = suite.set("").run_by(&with_xdist, true).count(FEW);
    assert_eq!((outcome.code, forks), (Some(0), 0), "{outcome}");

    let (outcome, forks, _) = Suite::recorded("ask()").count(FEW);
    assert_eq!(forks, 0, "{outcome}");
    outcome.assert_mentions("calls a model");
}

#[test]
#[ignore = "needs the wheel"]
fn state_that_no_report_shows_is_found_by_the_second_fork() {
    // Python does not see these folders being made, and the second fork would skip the refund.
    let remembers = "import ctypes\n\
        store = ctypes.create_string_buffer(b'store-XXXXXX'); ctypes.CDLL(None).mkdtemp(store)\n\
        def settle():\n    ask()\n    if not os.listdir(store.value):\n        \
        ctypes.CDLL(None).mkdir(store.value + b'/A1', 0o700); refund('A1')";
    let (outcome, forks, _) = Suite::recorded(&format!("{remembers}\n{RESENDS}")).count(SWEEP);
    outcome.assert_exit(1).assert_mentions("double-effect");
    assert_eq!(forks, 2);
}

#[test]
#[ignore = "needs the wheel"]
fn a_fresh_process_has_the_last_word_on_a_fork_that_fails_or_breaks_down() {
    let suite = Suite::recorded("");
    suite.set(&format!("{RESENDS} if is_fork() else None")).count(SWEEP).0.assert_exit(0);
    for victim in ["os.getpid()", "IMPORTER"] {
        let breaks = format!("{RESENDS} if not is_fork() else (os.kill({victim}, 9), os._exit(1))");
        suite
            .set(&breaks)
            .count(SWEEP)
            .0
            .assert_exit(1)
            .assert_mentions("double-effect")
            .assert_mentions("broke down");
    }
}

#[test]
#[ignore = "needs the wheel"]
fn a_failure_that_only_one_fork_meets_still_fails() {
    let races = "def on_error(error):\n    if isinstance(error, TimeoutError) and not os.path.getsize('raced'):\n        \
        print('once', file=open('raced', 'w')); refund('A1')";
    let suite = Suite::recorded(races);
    suite.project.write("raced", "");
    let (outcome, forks, _) = suite.run_by(&Vec::from_iter(PYTEST.split(' ')), false).count(SWEEP);
    outcome.assert_exit(1).assert_mentions("double-effect");
    assert!(forks > RUNS, "{outcome}");
}

#[test]
#[ignore = "needs the wheel"]
fn a_file_that_a_fault_leaves_and_the_import_clears_hides_no_bug() {
    let gives_up_for_good = "if os.path.exists('gave-up'): os.remove('gave-up')\n\
        def on_error(error):\n    \
        if isinstance(error, TimeoutError) and not os.path.exists('gave-up'): refund('A1')\n    \
        open('gave-up', 'w').close()";
    let suite = Suite::recorded(gives_up_for_good);
    let (outcome, forks, _) = suite.run_by(&Vec::from_iter(PYTEST.split(' ')), false).count(SWEEP);
    outcome.assert_exit(1).assert_mentions("double-effect");
    assert_eq!(forks, 3, "{outcome}");
}

#[test]
#[ignore = "needs the wheel"]
fn a_deadline_from_the_import_does_not_run_out_in_later_forks() {
    // The first fork under a fault is slow.
    let until_a_deadline = "IMPORTED = time.monotonic()\n\
        def before():\n    if time.monotonic() > IMPORTED + 30 and SLOW in open('slow').read(): print('late', file=open('slow', 'a'))\n\
        def on_error(error):\n    if not os.path.getsize('slow'): time.sleep(31); print(SLOW, file=open('slow', 'w'))\n\
        SLOW = f'<{IMPORTER}>'";
    let suite = Suite::recorded(until_a_deadline);
    suite.project.write("slow", "");
    let (outcome, forks, _) = suite.run_by(&Vec::from_iter(PYTEST.split(' ')), false).count(SWEEP);
    assert_eq!((suite.project.read("slow").lines().count(), forks), (1, RUNS + 2), "{outcome}");
}

#[test]
#[ignore = "needs the wheel"]
fn uneven_work_between_attempts_is_no_backoff() {
    let retries = |pause: &str| {
        format!(
            "def work(seconds):\n    until = time.monotonic() + seconds\n    while time.monotonic() < until: pass\n\
             def settle():\n    for seconds in [0.3, 0.1]:\n        try: return ask()\n        \
             except web.HTTPError: {pause}(seconds)\n    ask()"
        )
    };
    let suite = Suite::recorded("");
    suite.project.write("fault.toml", "[[fault]]\nkind = 'server-error'\ncall = 1\ntimes = 'always'");
    let chaos = |pause| suite.set(&retries(pause)).project.judge("chaos --profile fault.toml --runs 1");
    chaos("work").assert_exit(1).assert_mentions("no-backoff");
    chaos("time.sleep").assert_exit(0);
}

#[test]
#[ignore = "needs the wheel"]
fn a_fork_finds_nothing_of_the_run_before_it() {
    let checks = r#"
import fcntl
FOLDER = os.environ["SPENDGATE_RUN_DIR"]
random.seed(7)

def before():
    lock = open("lock", "w")
    try:
        assert random.random() == random.Random(7).random()
        assert "test_refund" not in open(FOLDER + "/stdout").read()
        open(FOLDER + "/state", "x").close()
        assert os.path.exists(os.environ["SPENDGATE_RUN_DIR"] + "/state")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except Exception as error:
        print(repr(error), file=open("found", "a"))
    subprocess.Popen(["sleep", "600"], stdin=lock, start_new_session=True)
    subprocess.Popen(["sleep", "600"], stdin=lock, env={})
    lock.close()
"#;
    let suite = Suite::recorded(checks);
    suite.project.write("found", "");
    let (outcome, forks, _) = suite.run_by(&Vec::from_iter(PYTEST.split(' ')), false).count(SWEEP);
    assert_eq!((&*suite.project.read("found"), forks), ("", RUNS + 2), "{outcome}");
    assert_nothing_is_left(&suite.project);
}

#[test]
#[ignore = "needs the wheel"]
fn a_signal_to_spendgate_ends_its_forks_and_their_servers() {
    let hangs = "import fcntl\ndef on_error(error):\n    lock = open('lock', 'a'); fcntl.flock(lock, fcntl.LOCK_SH)\n    \
        print(is_fork(), IMPORTER, file=lock, flush=True); time.sleep(600)";
    let project = Suite::recorded(hangs).project;
    for signal in [Signal::INT, Signal::KILL] {
        let mut running = project.write("lock", "").spawn(SWEEP);
        running.wait_until("two forks hang", |_| project.read("lock").matches("True").count() == 2);
        running.signal(signal);
        running.wait();
        assert_nothing_is_left(&project);
        for server in project.read("lock").lines().filter_map(|line| line.strip_prefix("True ")) {
            wait_until("the server has ended", || std::fs::read_link(format!("/proc/{server}/cwd")).is_err());
        }
    }
}

fn assert_nothing_is_left(project: &Project) {
    wait_until("the lock is free", || File::open(project.path("lock")).unwrap().try_lock().is_ok());
    wait_until("the runs' folders are gone", || project.path("../tmp").read_dir().unwrap().next().is_none());
}
