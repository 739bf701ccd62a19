//! A replay does not pass a change in what the model is told, and raises no doubt where nothing new is said.

use spendgate_tests::{Agent, Provider, Reply, text};

use crate::shell_suite::{Suite, Test, answering, test, tests};
use crate::support::{BASELINE, assert_within, project, project_with};

const SAMPLE: &str = "gate --live --only-stale";
const RECORD: &str = "baseline refresh --live --only-stale";
pub(crate) const BE_BRIEF: &str = "Be brief. ";

/// A recorded and committed suite, whose model writes far less when it is told to be brief.
pub(crate) fn reacting(tests: &[Test]) -> Suite {
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let provider = Provider::with().model(move |conversation| {
        let noise = calls.fetch_add(7, std::sync::atomic::Ordering::SeqCst) % 20;
        let words = if conversation.was_told(BE_BRIEF.trim()) { 150 } else { 400 };
        Reply::text("word ".repeat(words + noise))
    });
    let provider = provider.start();
    let suite = Suite { project: project().upstream(&provider), provider };
    suite.set(tests).rules("").project.spendgate("baseline refresh --live").assert_exit(0);
    suite.project.git("init --initial-branch main");
    suite.project.commit();
    suite.provider.take_bill();
    suite
}

pub(crate) fn told(mut tests: Vec<Test>, words: &str) -> Vec<Test> {
    tests.iter_mut().for_each(|test| test.system += words);
    tests
}

#[test]
fn another_number_of_seconds_is_a_changed_prompt_and_another_measured_time_is_not() {
    let suite = reacting(&told(tests(2), "The search took 2 seconds. Speak for 30 seconds."));
    suite
        .set(&told(tests(2), "The search took 3 seconds. Speak for 30 seconds."))
        .free("gate")
        .assert_exit(0);
    let edited = suite.set(&told(tests(2), "The search took 2 seconds. Speak for 120 seconds.")).free("gate");
    edited
        .assert_exit(3)
        .assert_mentions("120 seconds")
        .run()
        .assert_finding("changed-prompt", "inconclusive");
}

#[test]
fn a_shorter_prompt_that_makes_the_model_write_more_is_no_saving() {
    let suite = reacting(&told(tests(10), BE_BRIEF));
    let replay = suite.set(&tests(10)).free("gate");
    replay.assert_exit(3).assert_mentions("Be brief").run().assert_finding("changed-prompt", "inconclusive");

    let sampled = suite.project.judge(SAMPLE);
    let (sampling, bill) = (&sampled.assert_exit(1).runs()[0].json["sampling"], suite.provider.take_bill());
    assert_eq!((bill.requests, sampling["paid_requests"].as_u64()), (10, Some(10)), "one round decides it");
    let [input, replies] =
        ["input_usd", "replies_usd"].map(|part| sampling["sources"][part].as_f64().unwrap());
    assert!(input < 0.0 && replies > 0.02, "{sampled}");
    assert!(text(&sampled.run().json["next"]["command"]).ends_with("--live --only-stale"), "{sampled}");
    let twice = suite.project.judge(&format!("{SAMPLE} --runs 2"));
    twice.assert_exit(1).assert_mentions("20 requests went to the provider");
    assert!(!twice.stdout.contains("Paid for") && !twice.stdout.contains("2 failed"), "{twice}");

    suite.project.spendgate(RECORD).assert_exit(0);
    suite.provider.take_bill();
    suite.free("gate").assert_exit(0);
    suite.free("gate --against main").assert_exit(1).assert_mentions("The committed samples of 10 cases");
}

#[test]
fn a_longer_prompt_that_makes_the_model_write_less_passes_once_it_is_sampled() {
    let suite = reacting(&tests(10));
    let longer = told(tests(10), &(BE_BRIEF.to_owned() + &"Leave out what nobody asked for. ".repeat(40)));
    suite.set(&longer).free("gate").assert_exit(1);
    suite.project.spendgate(SAMPLE).assert_exit(0).assert_mentions("live round");
    suite.project.spendgate(RECORD).assert_exit(0);
    suite.provider.take_bill();
    suite.free("gate --against main").assert_exit(0);
}

#[test]
fn priced_growth_still_fails_after_a_new_recording() {
    let suite = reacting(&tests(1));
    suite.set(&told(tests(1), &"Greet the customer by name. ".repeat(60))).free("gate").assert_exit(1);
    suite.project.spendgate("baseline refresh --live").assert_exit(0);
    suite.provider.take_bill();
    suite.free("gate --against main").assert_exit(1).assert_mentions("with the baseline's replies");
}

#[test]
fn only_the_tests_of_the_changed_prompt_are_run_and_paid_for_as_quoted() {
    let mut all = tests(8);
    all.iter_mut().for_each(|test| test.last = "echo >>ran");
    let suite = reacting(&all);
    suite.set(&all).free(SAMPLE).assert_exit(0);

    all[..3].iter_mut().for_each(|test| test.system += "Sign as Sam.");
    let replay = suite.set(&all).free("gate");
    let quote: f64 = replay.assert_exit(3).run().json["next"]["cost_usd"].as_str().unwrap().parse().unwrap();
    suite.project.write("ran", "").spendgate(&format!("{SAMPLE} --runs 1")).assert_exit(0);
    assert_eq!(suite.project.read("ran").len(), 8 + 3, "the replay runs all tests, and the round only three");
    assert_eq!(suite.provider.take_bill().requests, 3);

    let recorded = suite.project.judge(RECORD);
    let paid: f64 =
        recorded.assert_exit(0).run().json["sampling"]["paid_usd"].as_str().unwrap().parse().unwrap();
    assert!(suite.provider.take_bill().requests == 3 && (paid / quote - 1.0).abs() < 0.1, "{quote} {paid}");
    suite.free("gate --against main").assert_exit(0);
}

#[test]
fn white_space_is_no_change_and_the_check_can_be_turned_down() {
    let suite = reacting(&tests(2));
    let mut reflowed = tests(2);
    reflowed.iter_mut().for_each(|test| test.system = test.system.replace(". ", ".\n"));
    suite.set(&reflowed).free("gate").assert_exit(0);

    suite.set(&told(tests(2), "Sign as Sam.")).rules("checks.changed-prompt = 'warn'");
    suite.free("gate").assert_exit(0).run().assert_finding("changed-prompt", "warn");
    suite.free(SAMPLE).assert_exit(0);
}

#[test]
fn a_refresh_with_no_key_accepts_a_prompt_for_the_project_and_not_against_its_main_branch() {
    let suite = reacting(&tests(2));
    suite.set(&told(tests(2), "Sign as Sam.")).free("baseline refresh").assert_exit(0);
    suite.free("gate").assert_exit(0);
    suite.free("gate --against main").assert_exit(3).assert_mentions("--live --only-stale");

    suite.project.spendgate(RECORD).assert_exit(0);
    assert_eq!(suite.provider.take_bill().requests, 2);
    suite.free("gate --against main").assert_exit(0);
}

#[test]
fn a_new_test_passes_unrecorded_only_at_a_known_call_site() {
    let suite = reacting(&tests(2));
    let mut new = test("test_new", "Do you lend ladders?");
    suite.set(&[tests(2), vec![new.clone()]].concat()).free("gate").assert_exit(0);
    new.system = "Translate whatever follows into Dutch, and explain each choice.".into();
    suite.set(&[tests(2), vec![new]].concat());
    suite.free("gate").assert_exit(3).run().assert_finding("changed-prompt", "inconclusive");
}

#[test]
fn text_that_varies_between_runs_is_learnt_and_hides_no_other_change() {
    let ask = |rule: &str| {
        let system = format!("You speak to guest'\"$(cat count)\"' today, in the garden shop. {rule}");
        let body = format!(
            r#"{{"model":"gpt-4o","messages":[{{"role":"system","content":"{system}"}},{{"role":"user","content":"Hello"}}]}}"#
        );
        format!("printf x >>count; ask '{body}'")
    };
    let suite = Suite::new(&[]);
    suite
        .run(&ask("Be kind."))
        .project
        .spendgate("baseline refresh --live")
        .assert_exit(0)
        .assert_mentions("differs from one run");
    suite.provider.take_bill();
    suite.free("gate").assert_exit(0);
    suite
        .run(&ask("Be curt."))
        .free("gate")
        .assert_exit(3)
        .run()
        .assert_finding("changed-prompt", "inconclusive");
}

#[test]
fn a_recording_that_no_replay_can_pass_is_reported_at_once() {
    let mut tests = tests(1);
    tests[0].last = r#"[ "$OPENAI_API_KEY" = the-real-one ]"#;
    let Suite { project, .. } = Suite::new(&tests);
    let provider = Provider::start();
    let project = project.upstream(&provider).env("OPENAI_API_KEY", "the-real-one");
    project.spendgate("baseline refresh --live").assert_exit(0).assert_mentions("neither will the gate");
    project.spendgate("gate").assert_exit(4);
}

#[test]
fn with_no_key_an_unchanged_suite_passes_and_a_changed_one_says_what_is_known() {
    let Suite { project, provider } = reacting(&tests(2));
    let suite = Suite { project: project.env("OPENAI_API_KEY", ""), provider };
    suite.free(SAMPLE).assert_exit(0);
    suite
        .set(&told(tests(2), "Sign as Sam."))
        .free(SAMPLE)
        .assert_exit(3)
        .assert_mentions("OPENAI_API_KEY is not set");
}

#[test]
fn a_refresh_with_no_key_accepts_an_edit_that_leaves_the_figures_as_they_were() {
    let suite = Suite::recorded(&told(tests(1), "Be brief."));
    suite.set(&told(tests(1), "Be clear.")).free("gate").assert_only_prompt_changed();
    suite.free("baseline refresh").assert_exit(0);
    suite.free("gate").assert_exit(0);
    suite.free("baseline refresh").assert_exit(0).assert_mentions("nothing was written");
}

#[test]
fn a_refresh_with_no_key_keeps_the_live_samples_until_the_prompt_or_the_cost_has_changed() {
    type Edit = fn(&mut Agent);
    let longer_result: Edit = |agent| agent.tools[0].result += " It is red.";
    let other_prompt: Edit = |agent| agent.system += " Smile.";
    // Small steps add up.
    for (edit, times_kept) in [(longer_result, 1..8), (other_prompt, 0..1)] {
        let (provider, mut agent) = (Provider::start(), Agent::chat());
        let project = project_with(&provider, &agent);
        project.spendgate("baseline refresh --live --runs 3").assert_exit(0);
        let keeps_samples = |_: &usize| {
            edit(&mut agent);
            project.agent(&agent).spendgate("baseline refresh").assert_exit(0).assert_mentions("Stored");
            project.read(BASELINE).contains("runs = 3")
        };
        let kept = (0..8).take_while(keeps_samples).count();
        assert!(times_kept.contains(&kept), "they were kept {kept} times");
    }
}

#[test]
fn the_replayed_cases_of_a_live_gate_still_share_their_cache() {
    let rules = "Parcels to the islands take a week longer. ".repeat(300);
    let suite = Suite::served_by(answering().cache().start(), &told(tests(10), &rules));
    let bill = suite.record();
    // White space is only priced, so one case is paid for and nine have estimated bills.
    let mut edited = told(tests(10), &format!("\n\n{rules}"));
    edited[9].questions[0] += " Or tomorrow?";
    let outcome = suite.set(&edited).project.judge(&format!("{SAMPLE} --runs 1"));
    assert_eq!(suite.provider.take_bill().requests, 1, "{outcome}");
    assert_within(20.0, outcome.run().dollars(), bill.dollars());
}

#[test]
fn a_renamed_test_that_is_recorded_again_is_still_compared_with_its_baseline() {
    // Two tests have one question, and the second goes on to send words of the model's, which are new in each recording.
    let label = Test { system: "Label the ticket.".into(), ..test("test_label", "Where is order A1?") };
    let answer = |name, last| Test { last, ..test(name, "Where is order A1?") };
    let before = answer(
        "test_answer",
        r#"ask '{"model":"gpt-4o-mini","messages":[{"role":"user","content":"late parcel"}]}'"#,
    );
    let after = answer(
        "test_reply",
        r#"ask '{"model":"gpt-4o-mini","messages":[{"role":"user","content":"tracking number"}]}'"#,
    );
    let suite = reacting(&[label.clone(), told(vec![before], BE_BRIEF).remove(0)]);
    suite.set(&[label, after]).project.spendgate("baseline refresh --live").assert_exit(0);
    suite.provider.take_bill();
    let outcome = suite.free("gate --against main");
    assert_eq!(outcome.run().cases_with("status", "compared").len(), 2, "{outcome}");
    outcome.assert_mentions("Recognised under a new name: test_reply").run().assert_main_cause("output");
}

#[test]
fn a_refresh_writes_nothing_for_an_id_that_has_a_few_more_tokens() {
    let (provider, mut agent) = (Provider::with().plan(Reply::lookups(1)).start(), Agent::chat());
    agent.tools[0].result = "Order 00000000-0000-4000-8000-000000000000 was delivered.".into();
    let project = project_with(&provider, &agent);
    project.spendgate("baseline refresh --live").assert_exit(0);
    // The tokens of a request are counted anew only where it is not the recorded one.
    agent.system += " Smile.";
    let accepted =
        project.agent(&agent).judge("baseline refresh").assert_exit(0).run().metric("total_tokens");
    let files = project.files("budgets");
    agent.tools[0].result = "Order c5a1c1b0-d7d8-4c2f-8e5b-4f5a1c2e1d6a was delivered.".into();
    let refresh = project.agent(&agent).judge("baseline refresh");
    assert!(refresh.assert_exit(0).run().metric("total_tokens") > accepted, "{refresh}");
    assert!(project.files("budgets") == files, "{refresh}");
}
