//! Profiles, scripts and budgets in code mean what their files do, and errors say what sort they are.

use std::error::Error as _;
use std::time::Duration;

use serde_json::json;
use spendgate::report::Variant;
use spendgate::{
    Budget, ChaosLayer, Check, Error, ErrorKind, Fault, FaultKind, Metric, Profile, Scenario, Script,
    Session, Verdict,
};

use crate::typed_shop::{ANY, RULES, World};

fn script() -> Script {
    Script::new()
        .tool_call("refund", json!({ "order": "A1" }))
        .delay(Duration::from_millis(1500))
        .text("It is refunded.")
}

#[tokio::test(start_paused = true)]
async fn a_builder_gives_the_run_that_its_file_gives() {
    let of_files = "[[reply]]\ntool_calls = [{ name = 'refund', arguments = { order = 'A1' } }]\ndelay = '1.5s'\n\
                    [[reply]]\ntext = 'It is refunded.'";
    let second = Duration::from_secs(1);
    for (profile, file) in [
        (
            Fault::rate_limit().call(2).retry_after(7 * second).into(),
            "[[fault]]\nkind = 'rate-limit'\ncall = 2\nretry_after = '7s'",
        ),
        (
            Fault::timeout().duration(second / 4).model("gpt-*").into(),
            "[[fault]]\nkind = 'timeout'\nduration = '250ms'\nmodel = 'gpt-*'",
        ),
        (
            Fault::rate_limit().after(second).until(3 * second).into(),
            "[[fault]]\nkind = 'rate-limit'\nfrom = '1s'\nuntil = '3s'",
        ),
        (
            Profile::from(Fault::malformed_json().probability(0.9).always()).seed(5),
            "[[fault]]\nkind = 'malformed-json'\nprobability = '90%'\ntimes = 'always'",
        ),
        (
            Fault::new(FaultKind::ToolCrash).tool("ref*").variant(Variant::BeforeEffect).into(),
            "[[fault]]\nkind = 'tool-crash'\ntool = 'ref*'\nvariant = 'before-effect'",
        ),
        (Profile::new().requests_per_minute(1), "quota = { requests_per_minute = 1 }"),
    ] {
        let in_code = Session::builder().inject(profile).unwrap().replies(script());
        let in_files = Session::builder().chaos(file, 5).unwrap().script(of_files);
        let mut seen = Vec::new();
        for session in [in_code, in_files] {
            let (world, session) = (World::default(), session.unwrap().build());
            let outcome = world.agent::<ANY>(session.clone(), RULES, false).await;
            seen.push((outcome, world.books(), session.report("refund").ledger));
        }
        assert!(seen[0].2.iter().any(|entry| entry.fault.is_some()), "{file}");
        assert_eq!(seen[0], seen[1], "{file}");
    }
}

#[test]
fn a_builder_is_refused_for_what_its_file_is() {
    let chaos = |profile: Profile| ChaosLayer::new(profile).map(drop);
    let budget = |budget: Budget| Session::builder().budget(budget).map(drop);
    let script = |script: Script| Session::builder().replies(script).map(drop);
    let rows: [(Result<(), Error>, &str); 14] = [
        (chaos(Profile::new()), "it has no faults; add one with `fault`"),
        (
            chaos(Fault::timeout().times(0).into()),
            "in `times`: `0` is not a count; give 1 or more, or call `always`",
        ),
        (chaos(Fault::timeout().probability(f64::NAN).into()), "not a probability"),
        (chaos(Fault::timeout().tool("refund").into()), "cannot be narrowed by `tool`"),
        (chaos(Fault::timeout().duration(Duration::MAX).into()), "not a length of time"),
        (chaos(Fault::timeout().after(Duration::MAX).into()), "in `after`: "),
        (
            budget(Budget::new().max_cost(-1.0)),
            "in its limit on cost_usd: `-1` is not a limit; give a number",
        ),
        (budget(Budget::new().max_growth(Metric::Requests, f64::NAN)), "in its limit on requests: "),
        (budget(Budget::new().amplification(0.5)), "not a factor"),
        (budget(Budget::new().max(Metric::CompletionRate, 1.0)), "takes a floor"),
        (
            budget(Budget::new().result_schema("refund", &json!({ "type": 7 }))),
            "schema of tool `refund` is invalid",
        ),
        ("limits = ".parse::<Budget>().map(drop), "is not TOML"),
        (script(Script::new()), "it has no first reply"),
        (script(Script::new().delay(Duration::ZERO)), "it has no first reply"),
    ];
    for (outcome, says) in rows {
        let error = outcome.expect_err(says);
        assert!(error.to_string().contains(says) && error.source().is_some(), "{error}");
        assert!(!error.to_string().contains("[["), "{error}");
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
}

#[tokio::test(start_paused = true)]
async fn a_scenario_in_code_stores_a_baseline_that_prune_leaves_and_adds_to_its_files_limits() {
    let (folder, world) = (tempfile::tempdir().unwrap(), World::default());
    let scenario = Scenario::new_in(&folder, "refund").unwrap().replies(script());
    let verdict = async |scenario: &Scenario, rules: &str| {
        scenario.gate(async |session| world.agent::<ANY>(session, rules, false).await).await.unwrap().verdict
    };
    assert_eq!(verdict(&scenario, RULES).await, Verdict::Inconclusive);
    scenario
        .refresh(async |session| world.agent::<ANY>(session, RULES, false).await)
        .await
        .unwrap()
        .assert_pass();
    assert_eq!(spendgate::internal::Project::at(folder.path()).unwrap().orphans().unwrap(), [""; 0]);

    let (longer, with) = (RULES.repeat(2), |budget| scenario.clone().budget(budget));
    let roomy = Budget::new().max_growth(Metric::TotalTokens, 90.0).max_growth(Metric::CostUsd, 90.0);
    assert_eq!(verdict(&scenario, RULES).await, Verdict::Pass);
    assert_eq!(verdict(&scenario, &longer).await, Verdict::Fail);
    assert_eq!(verdict(&with(roomy.clone()), &longer).await, Verdict::Pass);
    assert_eq!(verdict(&with(roomy.clone().max_requests(1)), RULES).await, Verdict::Fail);
    assert_eq!(verdict(&with(Budget::new().warn(Check::OverLimit)), &longer).await, Verdict::Pass);

    std::fs::write(folder.path().join("budgets/refund.toml"), "limits = { requests = 1 }").unwrap();
    assert_eq!(verdict(&with(roomy), RULES).await, Verdict::Fail);
}

#[test]
fn an_error_has_a_kind_and_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("budgets")).unwrap();
    std::fs::write(folder.path().join("budgets/wrong.toml"), "limts = 1").unwrap();
    assert_eq!(Scenario::load_from(&folder, "gone").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(Scenario::load_from(&folder, "wrong").unwrap_err().kind(), ErrorKind::Invalid);
    let error = Scenario::load_from(folder.path().join("nowhere"), "any").unwrap_err();
    let cause = error.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert_eq!((error.kind(), cause.kind()), (ErrorKind::Io, std::io::ErrorKind::NotFound));
}
