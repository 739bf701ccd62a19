//! The agent's whole process tree is ended: its grandchildren too, and one in a session of its own.

use std::fs::File;

use rustix::process::Signal;
use spendgate_tests::agent::LINGER_LOCKS;
use spendgate_tests::{Agent, Project, Provider, wait_until};

use crate::support::{Recorded, project};

fn lingering() -> Agent {
    Agent { linger: true, ..Agent::chat() }
}

fn all_started(project: &Project) -> bool {
    LINGER_LOCKS.iter().all(|name| project.path(name).metadata().is_ok_and(|file| file.len() > 0))
}

fn is_alive(project: &Project, lock: &str) -> bool {
    File::open(project.path(lock)).unwrap().try_lock().is_err()
}

fn assert_all_end(project: &Project) {
    for lock in LINGER_LOCKS {
        wait_until(&format!("the holder of {lock} has ended"), || !is_alive(project, lock));
    }
}

/// Each command that starts processes is sent the signal, once they are all up.
fn on_a_signal(signal: Signal) {
    let provider = Provider::start();
    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (agent, never_ready) = (env!("CARGO_BIN_EXE_test-agent"), held.local_addr().unwrap());
    let service = format!("[defaults.services.api]\ncommand = ['{agent}']\nready = 'http://{never_ready}'");
    let recorded = Recorded::new(Agent::chat());
    for (line, settings) in [
        ("gate", String::new()),
        ("run -- AGENT", String::new()),
        ("gate", format!("setup = ['{agent}']")),
        ("gate", service),
    ] {
        let project = project().upstream(&provider).copy_of(&recorded.project, "project");
        interrupt(project.write("spendgate.toml", settings), line, signal);
    }
}

fn interrupt(project: &Project, line: &str, signal: Signal) {
    let mut running = project.agent(&lingering()).spawn(line);
    running.wait_until("every descendant has started", |_| all_started(project));
    assert!(LINGER_LOCKS.iter().all(|lock| is_alive(project, lock)));

    running.signal(signal);
    let outcome = running.wait();
    assert!(outcome.code == (signal != Signal::KILL).then_some(130), "{outcome}");
    assert_all_end(project);
    wait_until("the run's folder is gone", || project.path("../tmp").read_dir().unwrap().next().is_none());
}

#[test]
fn on_a_timeout() {
    let recorded = Recorded::new(Agent::chat());
    let project = recorded.project.agent(&lingering());
    // A busy machine needs longer to bring the whole tree up.
    let was_up_in_time = |seconds: u32| {
        project.scenario("refund", &format!("timeout = \"{seconds}s\""));
        let outcome = recorded.judge("gate");
        let was_up = all_started(project);
        assert!(!was_up || outcome.assert_exit(4).run().json["completed"] == false, "{outcome}");
        if !was_up {
            LINGER_LOCKS.iter().for_each(|lock| _ = std::fs::remove_file(project.path(lock)));
        }
        was_up
    };
    assert!([1, 4, 16, 64].into_iter().any(was_up_in_time), "the timeout came before the tree was up");
    assert_all_end(project);
}

#[test]
fn on_an_interrupt() {
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT].into_iter().for_each(on_a_signal);
}

#[test]
#[cfg(target_os = "linux")]
fn when_spendgate_is_killed() {
    on_a_signal(Signal::KILL);
}

#[test]
#[cfg(target_os = "linux")]
fn when_its_whole_group_is_killed_even_an_agent_that_ignores_the_notice_and_has_no_environment() {
    let project = project();
    project
        .write("agent.sh", format!("trap '' TERM; exec env -i {} agent", env!("CARGO_BIN_EXE_test-agent")));
    let script = "echo $$ > group; exec \"$0\" run -- sh agent.sh";
    let mut running = project.start(&["setsid", "sh", "-c", script, &project.binary()]);
    running.wait_until("every descendant has started", |_| all_started(&project));
    project.execute(&["bash", "-c", "kill -KILL -- -$(cat group)"]).assert_exit(0);
    assert_all_end(&project);
}

#[test]
fn what_a_set_up_leaves_running_stays() {
    let project = Recorded::new(Agent::chat()).project;
    let waits = "until [ -e asked ] || [ ! -e spendgate.toml ]; do sleep 0.05; done; touch answered";
    project.write("spendgate.toml", format!("setup = ['sh', '-c', '({waits}) &']"));
    project.spendgate("gate").assert_exit(0);
    project.write("asked", "");
    wait_until("it answers", || project.path("answered").exists());
}
