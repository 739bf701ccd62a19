//! The judge and the comparison, on built ledgers.

mod play;
mod suites;

use super::*;
use crate::budget::{AnsweredInProcess, Check, Ending, Escapes, Protocol, Settings, Unread, Verdict};
use crate::ledger::{FailureKind, Source, Usage};
use crate::report::Shard;
use crate::testing::{Agent, MODEL, request};

const TASKS: [&str; 3] =
    ["user: Refund order A1.", "user: Name this chat.", "user: Translate 'owl' into Welsh."];

/// A run with a request for each of these input counts.
fn run(mut agent: Agent, inputs: &[u64], ending: Ending) -> Run {
    for (task, &input) in TASKS.iter().zip(inputs) {
        agent.ask(request(&[task]), &format!("assistant: Done with {task}"), Usage::new(input, 0));
    }
    agent.end(ending)
}

fn live(inputs: &[u64]) -> Run {
    run(Agent::live(), inputs, Ending::Completed)
}

fn recorded() -> Run {
    live(&[600, 400])
}

fn replay(inputs: &[u64]) -> Run {
    run(Agent::replaying(&recorded()), inputs, Ending::Completed)
}

/// Judges runs against the baseline that `before` makes, at a dollar for a thousand tokens.
fn judged(scenario: &str, purpose: Purpose, before: &[Run], runs: &[Run]) -> Vec<RunReport> {
    let settings =
        Settings::parse(&format!("[prices.{MODEL}]\ninput_mtok = 1000\noutput_mtok = 1000")).unwrap();
    let scenario = Scenario::parse(scenario, &Scenario::default()).unwrap();
    let book = PriceBook::new(&settings.prices);
    let judge = |purpose| Judge::new("s", &scenario, &book, Timestamp::UNIX_EPOCH, purpose);
    let stored = Suite::default().with(&judge(Purpose::Refresh).refresh(before, false).1);
    judge(purpose).with_stored(&stored).judge(runs)
}

/// The verdict, and the check of the finding that decided it.
fn outcome(report: &RunReport) -> String {
    report
        .main_finding()
        .map_or(report.verdict.to_string(), |main| format!("{} {}", report.verdict, main.check))
}

#[test]
fn a_gate_holds_a_run_to_its_limits() {
    let cases = [
        ("", replay(&[600, 400]), "pass"),
        ("", replay(&[600, 500]), "pass"),
        ("", replay(&[600, 501]), "fail over-limit"),
        ("", replay(&[300, 200]), "pass"),
        ("", live(&[600, 900]), "pass"),
        ("", live(&[600, 901]), "fail over-limit"),
        ("limits = { total_tokens = '+60%', cost_usd = 'off' }", replay(&[600, 1000]), "pass"),
        ("limits.cost_usd = 1", replay(&[600, 400]), "pass"),
        ("limits.cost_usd = 0.99", replay(&[600, 400]), "fail over-limit"),
        ("limits.peak_context_tokens = '+5%'", replay(&[700, 300]), "fail over-limit"),
        ("agents.main.limits.total_tokens = 599", replay(&[600, 400]), "fail over-limit"),
        ("agents.nobody.limits.total_tokens = 599", replay(&[600, 400]), "inconclusive unknown-figure"),
        ("checks.over-limit = 'warn'", replay(&[600, 900]), "pass"),
    ];
    for (index, (scenario, run, expected)) in cases.into_iter().enumerate() {
        assert_eq!(
            outcome(&judged(scenario, Purpose::Gate, &[recorded()], &[run])[0]),
            expected,
            "case {index}"
        );
    }
}

#[test]
fn measuring_too_little_is_never_a_pass() {
    let failed = || Ending::Failed("it exited with 1".into());
    let cases = [
        (replay(&[]), "inconclusive no-calls"),
        (replay(&[600]), "inconclusive stale-recording"),
        (run(Agent::replaying(&recorded()), &[600, 400], failed()), "error command-failed"),
        (run(Agent::live(), &[600, 4000], failed()), "error command-failed"),
    ];
    for (run, expected) in cases {
        assert_eq!(outcome(&judged("", Purpose::Gate, &[recorded()], &[run])[0]), expected);
    }
    assert_eq!(
        outcome(&judged("", Purpose::Gate, &[live(&[1, 1, 1])], &[live(&[1])])[0]),
        "inconclusive collapsed"
    );
}

#[test]
fn the_purpose_decides_what_can_fail() {
    let limit = "limits.total_tokens = 1500";
    let imported = |inputs| Run { source: Source::Import, ..run(Agent::live(), inputs, Ending::Unknown) };
    let cases = [
        ("", Purpose::Meter, live(&[6000, 400]), Verdict::Pass),
        (limit, Purpose::Meter, live(&[6000, 400]), Verdict::Fail),
        (limit, Purpose::Refresh, live(&[6000, 400]), Verdict::Pass),
        (limit, Purpose::Describe, imported(&[6000, 400]), Verdict::Pass),
        (limit, Purpose::Describe, imported(&[]), Verdict::Inconclusive),
        ("checks.no-calls = 'off'", Purpose::Refresh, live(&[]), Verdict::Inconclusive),
    ];
    for (index, (scenario, purpose, run, expected)) in cases.into_iter().enumerate() {
        assert_eq!(judged(scenario, purpose, &[recorded()], &[run])[0].verdict, expected, "case {index}");
    }
}

#[test]
fn live_runs_fail_only_on_a_change_that_noise_cannot_explain() {
    let runs = |totals: [u64; 3]| totals.map(|total| live(&[total]));
    for (now, expected) in
        [([950, 1000, 1100], "pass"), ([700, 1300, 1900], "pass"), ([2900, 3000, 3100], "fail over-limit")]
    {
        let reports = judged("", Purpose::Gate, &runs([900, 1000, 1100]), &runs(now));
        assert_eq!(Vec::from_iter(reports.iter().map(outcome)), [expected; 3]);
    }
}

#[test]
fn retries_are_limited_for_the_whole_run() {
    for (failures, expected) in [(3, "pass"), (4, "fail over-limit")] {
        let mut agent = Agent::live();
        (0..failures).for_each(|_| _ = agent.fail(request(&TASKS[..1]), FailureKind::Cut));
        let run = run(agent, &[600, 400], Ending::Completed);
        assert_eq!(
            outcome(&judged("limits.requests = 'off'", Purpose::Gate, &[recorded()], &[run])[0]),
            expected
        );
    }
}

#[test]
fn a_report_has_the_worst_verdict_and_passes_only_whole() {
    let one = |inputs| judged("", Purpose::Gate, &[recorded()], &[replay(inputs)]);
    let (passing, failing) = (|| one(&[600, 400]), || one(&[600, 900]));
    assert_eq!(conclude([passing(), failing()].concat(), Vec::new()).verdict, Verdict::Fail);
    assert_eq!(conclude(Vec::new(), Vec::new()).verdict, Verdict::Inconclusive);
    let shard = |index, runs| as_shard(conclude(runs, Vec::new()), Shard::new(index, 2), true);
    assert_eq!(shard(2, Vec::new()).verdict, Verdict::Pass);
    assert_eq!(merge(vec![shard(1, passing()), shard(2, Vec::new())]).verdict, Verdict::Pass);
    assert_eq!(merge(vec![shard(1, passing())]).verdict, Verdict::Inconclusive);
}

/// The verdict of a gate on a sound replay from which calls have escaped, and what is said of them.
fn with_escapes(escapes: Escapes) -> (Verdict, Vec<String>) {
    let report =
        judged("", Purpose::Gate, &[recorded()], &[Run { escapes, ..replay(&[600, 400]) }]).remove(0);
    let findings = report.findings.iter().filter(|finding| finding.check == Check::NotIntercepted);
    (report.verdict, findings.map(|finding| format!("{}. {}", finding.message, finding.fix)).collect())
}

#[test]
fn a_call_that_a_cassette_answers_is_no_pass_and_one_that_a_mock_answers_warns() {
    let call =
        |is_mock, host: &str, case: &str| AnsweredInProcess { is_mock, host: host.into(), case: case.into() };
    for (answered_in_process, verdict, starts) in [
        (vec![], Verdict::Pass, &[][..]),
        (
            vec![call(true, "a.test", "one")],
            Verdict::Pass,
            &["a mock answered a model call to a.test inside one,"],
        ),
        (
            vec![call(false, "a.test", "one"), call(false, "a.test", "two")],
            Verdict::Inconclusive,
            &["a cassette answered a model call to a.test inside one"],
        ),
        (
            vec![call(false, "a.test", "one"), call(false, "b.test", "one"), call(true, "b.test", "two")],
            Verdict::Inconclusive,
            &[
                "a cassette answered a model call to a.test",
                "a cassette answered a model call to b.test",
                "a mock",
            ],
        ),
    ] {
        let (found, said) = with_escapes(Escapes { answered_in_process, ..Escapes::default() });
        assert_eq!((found, said.len()), (verdict, starts.len()), "{said:?}");
        assert!(said.iter().zip(starts).all(|(said, start)| said.starts_with(start)), "{said:?}");
    }
}

#[test]
fn each_protocol_that_cannot_be_read_is_named_with_its_own_fix() {
    for (protocol, name, fix) in [
        (Protocol::WebSocket("/v1/realtime".into()), "a WebSocket at /v1/realtime", "use HTTP"),
        (
            Protocol::Message("response.steer".into()),
            "message of type response.steer",
            "a request of its own",
        ),
        (Protocol::Message("x".repeat(9000)), "message of type xxx", "a request of its own"),
        (Protocol::Grpc, "by gRPC", "REST"),
    ] {
        let unread = vec![Unread { protocol, upstream: "openai".into() }];
        let (verdict, said) = with_escapes(Escapes { unread, ..Escapes::default() });
        assert_eq!((verdict, said.len()), (Verdict::Inconclusive, 1), "{said:?}");
        assert!(said[0].contains(name) && said[0].contains(fix) && said[0].len() < 300, "{said:?}");
    }
}
