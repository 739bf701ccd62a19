//! The real workflow of `compare`, on a suite whose models differ in skill from one call site to the next. Replies vary
//! in length, and some tests are flaky. Core's own tests measure the rates over thousands of seeds.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use spendgate::report::CandidateVerdict;
use spendgate::{RunReport, Session};

use crate::direct;
use crate::engine::{InProcess, Outcome, Plugin, SCENARIO};
use crate::model::digest;

const CASES: u64 = 30;
const STEPS: [&str; 3] = ["Classify the ticket.", "Draft a polite reply.", "Check that refund."];
const MODELS: [(&str, f64); 3] = [("large", 8.0), ("medium", 4.0), ("small", 1.0)];
const INPUT_TOKENS: u64 = 1000;
/// A reply has from 100 to 300 tokens.
const MEAN_OUTPUT_TOKENS: u64 = 200;

struct Provider {
    seed: u64,
    /// The requests so far, and what they cost.
    bill: Mutex<(u64, f64)>,
    /// Until the suite has been recorded, nothing fails by chance.
    is_flaky: Mutex<bool>,
    /// What its clients send in `authorization`.
    credential: &'static str,
}

fn price(model: &str) -> f64 {
    MODELS.iter().find(|(name, _)| *name == model).expect("a known model").1 / 1e6
}

impl Provider {
    fn new(seed: u64, credential: &'static str) -> Arc<Self> {
        Arc::new(Self { seed, bill: Mutex::default(), is_flaky: Mutex::new(false), credential })
    }

    /// At one site both candidates are good enough, at one only the medium, and at one neither.
    fn is_able(&self, model: &str, step: usize) -> bool {
        let rank = MODELS.iter().position(|(name, _)| *name == model).unwrap() as u64;
        rank <= (step as u64 + self.seed) % 3
    }

    fn answer(&self, request: &Value) -> Value {
        let text = |message: usize| request["messages"][message]["content"].as_str().unwrap();
        let (model, step) =
            (request["model"].as_str().unwrap(), STEPS.iter().position(|it| *it == text(0)).unwrap());
        let case: u64 = text(1).trim_start_matches("Ticket ").parse().unwrap();
        let mut bill = self.bill.lock().unwrap();
        let chance = digest(&format!("{} {}", self.seed, bill.0)) >> 8;
        let is_flaky = *self.is_flaky.lock().unwrap() && case % 10 == 3 && (chance >> 16).is_multiple_of(10);
        let is_right = !is_flaky && (self.is_able(model, step) || !(case + self.seed).is_multiple_of(5));
        let output = MEAN_OUTPUT_TOKENS - 100 + chance % 201;
        *bill = (bill.0 + 1, bill.1 + price(model) * (INPUT_TOKENS + output) as f64);
        let message = json!({ "role": "assistant", "content": if is_right { "Right." } else { "Wrong." } });
        json!({
            "id": format!("chatcmpl-{}", bill.0),
            "object": "chat.completion",
            "model": model,
            "choices": [{ "index": 0, "message": message, "finish_reason": "stop" }],
            "usage": { "prompt_tokens": INPUT_TOKENS, "completion_tokens": output },
        })
    }
}

async fn is_right(session: &Session, provider: &Arc<Provider>, step: &str, case: u64) -> bool {
    let (credential, provider) = (provider.credential, provider.clone());
    let answer = move |request: &Value| provider.answer(request);
    let reply = direct::chat(session, credential, "large", [step, &format!("Ticket {case}")], answer).await;
    reply.as_deref() == Some("Right.")
}

async fn run_suite(session: Session, provider: &Arc<Provider>) -> bool {
    let (plugin, mut have_all_passed) = (Plugin::start(&session), true);
    for case in 0..CASES {
        let name = format!("test_{case}");
        if plugin.start_test(&name) {
            plugin.end(&name, Outcome::Skipped, &[]);
            continue;
        }
        let mut has_passed = true;
        for step in STEPS {
            has_passed &= is_right(&plugin.session(), provider, step, case).await;
        }
        plugin.end(&name, if has_passed { Outcome::Passed } else { Outcome::Failed("wrong".into()) }, &[]);
        have_all_passed &= has_passed;
    }
    have_all_passed
}

/// Holds the verdicts and the savings to the truth.
fn check(report: &RunReport, provider: &Provider) {
    assert_eq!(report.candidates.len(), 6, "{report}");
    for candidate in &report.candidates {
        let step = STEPS.iter().position(|step| candidate.site.contains(step)).unwrap();
        let is_able = provider.is_able(&candidate.model, step);
        assert_eq!(candidate.verdict == CandidateVerdict::Pass, is_able, "seed {}\n{report}", provider.seed);
        let tokens = (CASES * (INPUT_TOKENS + MEAN_OUTPUT_TOKENS)) as f64;
        let error = candidate.saves_usd.unwrap().dollars()
            / (tokens * (price("large") - price(&candidate.model)))
            - 1.0;
        assert!(!is_able || error.abs() < 0.15, "seed {}\n{report}", provider.seed);
    }
    let together = report.model_choice.as_ref().unwrap().together.as_ref().unwrap();
    assert_eq!(together.verdict, CandidateVerdict::Pass, "seed {}\n{report}", provider.seed);
    assert_eq!(report.candidates.iter().filter(|candidate| candidate.recommended).count(), 2);
}

fn project() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let prices = MODELS
        .map(|(name, price)| format!("prices.{name} = {{ input_mtok = {price}, output_mtok = {price} }}\n"));
    std::fs::create_dir(root.join("budgets")).unwrap();
    std::fs::write(root.join("spendgate.toml"), prices.concat()).unwrap();
    std::fs::write(root.join(format!("budgets/{SCENARIO}.toml")), "command = ['suite']").unwrap();
    folder
}

/// Returns its requests, as a share of those that running every candidate on every case four times would make.
async fn play(seed: u64) -> f64 {
    let (folder, provider) = (project(), Provider::new(seed, "Bearer key"));
    let root = folder.path();
    let suite = InProcess::<_, ()>::new(async |session, _: &()| run_suite(session, &provider).await);
    suite.record(root).await.assert_pass();
    *provider.is_flaky.lock().unwrap() = true;
    let bill = || *provider.bill.lock().unwrap();
    let (recorded, models) = (bill(), ["small", "medium"]);

    let cap = 50 + 37 * (seed % 8);
    let stopped = suite.compare(root, &models, Some(cap)).await;
    assert_eq!(bill().0 - recorded.0, cap, "{stopped}");
    let report = suite.compare(root, &models, None).await;
    check(&report, &provider);
    let (paid, reported) = (bill(), [&stopped, &report].map(|run| run.metrics.cost_usd.unwrap().dollars()));
    assert!((paid.1 - recorded.1 - reported[0] - reported[1]).abs() < 1e-9, "{stopped}\n{report}");

    let again = suite.compare(root, &models, None).await;
    assert_eq!(bill().0, paid.0, "seed {seed} paid twice\n{again}");
    check(&again, &provider);
    (paid.0 - recorded.0) as f64 / (6 * 4 * recorded.0) as f64
}

#[test]
fn the_able_models_are_found_across_a_stop_and_nothing_is_paid_for_twice() {
    let spent = |seed| crate::on_a_paused_clock(play(seed)).unwrap_or_else(|| panic!("seed {seed}"));
    // Each verdict must be right here, which no statistical test can promise for the seeds of a long run.
    let shares = Vec::from_iter((0..5).map(spent));
    // Flaky tests make one comparison in several run all of its rounds, so the promise is of the mean.
    assert!(shares.iter().all(|share| *share < 1.0), "{shares:?}");
    assert!(shares.iter().sum::<f64>() <= shares.len() as f64 / 2.0, "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn a_signed_request_is_named_and_never_sent_with_another_model() {
    let (folder, provider) = (project(), Provider::new(0, "AWS4-HMAC-SHA256 Signature=0"));
    let suite = InProcess::<_, ()>::new(async |session, _: &()| run_suite(session, &provider).await);
    suite.record(folder.path()).await.assert_pass();
    let report = suite.compare(folder.path(), &["small"], None).await;
    assert_eq!(report.candidates.len(), STEPS.len());
    for candidate in &report.candidates {
        assert!(
            candidate.verdict == CandidateVerdict::Rejected && candidate.reason.contains("signed"),
            "{report}"
        );
    }
    // Each of the three trials makes at most its two other requests.
    assert!(provider.bill.lock().unwrap().0 <= 3 * CASES + 3 * 2, "{report}");
}
