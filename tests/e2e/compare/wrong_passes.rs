//! A candidate passes only on what it has done itself, and in every test.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use spendgate_tests::provider::Conversation;
use spendgate_tests::{Mishap, Provider, Reply, items};

use super::{MINI, candidate, is_small, models, number_in, recorded, set_tests};
use crate::shell_suite::Suite;

#[test]
fn a_trial_fails_where_the_agent_stops_waiting_and_falls_back() {
    let silent = models(|_| false).mishap(|number| (number == 2).then_some(Mishap::Hold));
    // The file `impatient` ends the wait, in place of a timer.
    let tests = r#"post() { curl --silent --fail --json "$@" & echo $! >curl.pid; wait $!; }
        test_it() {
            rm -f answered
            { test_title 1; echo $? >status; mv status answered; } &
            until [ -e answered ]; do
                if [ -e impatient ]; then rm impatient; kill "$(cat curl.pid)"; wait; return 0; fi
                sleep 0.02
            done
            [ "$(cat answered)" = 0 ]
        }; each 1 test_it"#;
    let suite = recorded(silent, tests);
    let mut running = suite.project.spawn(&format!("{MINI} --max-requests 2"));
    running.wait_until("the candidate is asked", |_| suite.provider.log().len() == 1);
    suite.project.write("impatient", "");
    running.wait().assert_mentions("1 of 2 runs of 1 case passed so far");
}

#[test]
fn failures_count_in_the_tests_that_accept_a_garbled_reply() {
    // Only the first test reads the answer. The others want any reply, which the small model omits in a third of the runs.
    let runs = Mutex::new(HashMap::new());
    let model = move |conversation: &Conversation| {
        let (mut runs, number) = (runs.lock().unwrap(), number_in(conversation));
        let run = runs.entry(number).or_insert(number);
        *run += usize::from(is_small(conversation));
        let omits = is_small(conversation) && number > 1 && run.is_multiple_of(3);
        Reply::text(if omits { "" } else { "On an invoice" })
    };
    let tests =
        r#"test_it() { if [ $1 = 1 ]; then test_title 1; else [ -n "$(title $1)" ]; fi; }; each 20 test_it"#;
    let outcome = recorded(Provider::with().model(model), tests).project.judge(MINI);
    let title = candidate(&outcome, "title", "gpt-4o-mini");
    assert_eq!(title["verdict"], "fail", "{outcome}");
    assert!(title["passed"].as_u64() < title["trials"].as_u64(), "{outcome}");
}

/// The first step writes the whole system prompt of the second, and words it anew for one case once `varies` is set.
fn two_steps(varies: Arc<AtomicBool>, test: &str) -> Suite {
    let model = move |conversation: &Conversation| {
        let is_new = varies.load(Ordering::Relaxed) && number_in(conversation) == 3;
        Reply::text(match conversation.was_told("Write a title") {
            true if is_new => "Something else entirely",
            true => "Follow the usual rules",
            false => "ok",
        })
    };
    let second = r#"second() { [ "$(say "$(title $1)" "Ticket $1")" = ok ]; }"#;
    recorded(Provider::with().model(model), &format!("{second}; test_it() {{ {test}; }}; each 20 test_it"))
}

#[test]
fn a_case_whose_request_is_not_recognised_keeps_a_candidate_from_passing() {
    // In the second, the site's other request is recognised.
    for test in ["second $1", "second $1 && second $(($1 + 100))"] {
        let varies = Arc::new(AtomicBool::new(false));
        let suite = two_steps(varies.clone(), test);
        varies.store(true, Ordering::Relaxed);
        let outcome = suite.project.judge(MINI);
        outcome.assert_mentions("in test_it_3, the call site cannot be recognised");
        assert_eq!(candidate(&outcome, "usual rules", "gpt-4o-mini")["verdict"], "inconclusive", "{outcome}");
        assert_eq!(candidate(&outcome, "title", "gpt-4o-mini")["verdict"], "pass", "{outcome}");
    }
}

#[test]
fn trials_are_made_anew_at_another_upstream_and_not_for_one_that_no_test_uses() {
    let suite = recorded(models(|_| false), "each 18 test_sum");
    assert_eq!(candidate(&suite.project.judge(MINI), "amount", "gpt-4o-mini")["verdict"], "pass");
    suite.provider.take_bill();
    let worse = models(is_small).start();
    let project = suite.project.env("ANTHROPIC_BASE_URL", &worse.url());
    assert_eq!(candidate(&project.judge(MINI), "amount", "gpt-4o-mini")["verdict"], "pass");
    assert_eq!(suite.provider.take_bill().requests, 0);
    assert_eq!(candidate(&project.upstream(&worse).judge(MINI), "amount", "gpt-4o-mini")["verdict"], "fail");
}

#[test]
fn call_sites_that_start_alike_keep_their_own_names() {
    let tests = r#"step() { [ "$(say "You are a helpful assistant of our shop. $1" "Add $2 and 7")" = $(($2 + 7)) ]; }
        test_it() {
            step "Sort tickets by their urgency, then tag them." $1 &&
            step "Track parcels across borders, citing customs forms." $1 &&
            step "Explain invoices, refunds or vouchers without jargon." $1
        }; each 2 test_it"#;
    let plan = recorded(models(|_| false), tests).free("compare --model gpt-4o-mini");
    let sites = items(&plan.assert_exit(0).run().json["model_choice"]["sites"]);
    let names = std::collections::HashSet::<_>::from_iter(sites.iter().map(|site| site["name"].as_str()));
    assert_eq!((sites.len(), names.len()), (3, 3), "{plan}");
}

#[test]
fn a_change_in_a_folder_of_expected_answers_voids_the_trials_and_one_in_a_folder_of_logs_does_not() {
    let model = |it: &Conversation| Reply::text(if is_small(it) { "An invoice" } else { "A wrong invoice" });
    let suite = Suite::served_by(Provider::with().model(model).start(), &[]);
    let tests = r#"test_it() { title $1 | tee "logs/$$.txt" | grep -qf "golden/$1.txt"; }; each 18 test_it"#;
    set_tests(&suite, tests);
    suite.project.write("logs/first.txt", "");
    (1..=18).for_each(|n| _ = suite.project.write(&format!("golden/{n}.txt"), "invoice"));
    suite.record();
    suite.project.judge(MINI).assert_mentions("18 of 18 passed");
    suite.provider.take_bill();
    suite.free(MINI).assert_mentions("18 of 18 passed");

    suite.project.write("golden/5.txt", "wrong invoice");
    suite.project.judge(MINI).assert_mentions("it breaks test_it_5");
}
