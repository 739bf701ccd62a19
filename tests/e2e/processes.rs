//! The agent's whole process tree is ended: its grandchildren too, and one in a session of its own.

use std::fs::File;

use spendgate_tests::agent::LINGER_LOCKS;
use spendgate_tests::{Agent, Project, Provider, wait_until};

use crate::support::{Recorded, project_with};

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

fn interrupt(project: &Project, line: &str) {
    let mut running = project.agent(&lingering()).spawn(line);
    running.wait_until("every descendant has started", |_| all_started(project));
    assert!(LINGER_LOCKS.iter().all(|lock| is_alive(project, lock)));

    running.interrupt();
    running.wait().assert_exit(130);
    assert_all_end(project);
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
fn on_an_interrupt_of_gate() {
    interrupt(&Recorded::new(Agent::chat()).project, "gate");
}

#[test]
fn on_an_interrupt_of_run() {
    let provider = Provider::start();
    interrupt(&project_with(&provider, &Agent::chat()), "run -- AGENT");
}
