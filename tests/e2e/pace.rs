//! What an agent does while it waits: timeouts, second copies and timers.

use std::time::Duration;

use serde_json::{Value, json};
use spendgate::Verdict;
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::{Agent, Provider, Reply};
use tokio::time::{Instant, sleep, timeout};

use crate::pair::{AS_USUAL, CHAT, Client, Done, Pair, assert_fails, assert_stale};
use crate::support::project_with;

fn question(number: u64, takes: u64) -> Value {
    let asked = format!("Where is order {}?", "A".repeat(4 * number as usize));
    let messages =
        json!([{ "role": "system", "content": SYSTEM_PROMPT }, { "role": "user", "content": asked }]);
    json!({ "model": "gpt-4o", "messages": messages, "+takes": takes })
}

/// Asks thirty questions, each as a case. One late reply is slow, and the agent tries three times for each.
async fn suite(client: Client, patience: u64) -> Done {
    for number in 0..30 {
        let (client, takes) =
            (client.of_case(&format!("order-{number}")), if number == 20 { 2000 } else { 300 });
        for _ in 0..3 {
            if timeout(Duration::from_millis(patience), client.ask(CHAT, question(number, takes)))
                .await
                .is_ok()
            {
                break;
            }
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_timeout_below_the_slowest_reply_is_stale_and_a_suite_waits_for_little_else() {
    let pair = Pair::record(AS_USUAL, async |client| suite(client, 10_000).await).await;
    let started = Instant::now();
    pair.gate(async |client| suite(client, 2100).await).await.assert_pass();
    assert_eq!(started.elapsed().as_secs(), 2);
    assert_stale(&pair.gate(async |client| suite(client, 1000).await).await, "call 1 waited only 1.0 s");
}

#[tokio::test(start_paused = true)]
async fn what_one_case_shows_of_a_timeout_holds_for_the_others() {
    let pair = Pair::record(AS_USUAL, async |client| suite(client, 10_000).await).await;
    let report = pair.gate(async |client| suite(client, 200).await).await;
    assert_stale(&report, "waited only 0.2 s");
    assert!(report.runs[0].cases.iter().all(|case| case.verdict == Verdict::Inconclusive), "{report}");
}

#[tokio::test(start_paused = true)]
async fn an_agent_that_fails_of_its_timeout_is_told_so() {
    let agent = async |client: Client, patience| {
        timeout(Duration::from_millis(patience), client.ask(CHAT, question(1, 800))).await?.map(drop)
    };
    let pair = Pair::record(AS_USUAL, async |client| agent(client, 5000).await).await;
    assert_stale(&pair.gate(async |client| agent(client, 400).await).await, "waited only 0.4 s");
}

#[tokio::test(start_paused = true)]
async fn a_declared_timeout_is_held_against_replies_that_are_too_slow_to_replay() {
    let agent = async |client: Client, header: &str, seconds: &str| {
        for (number, takes) in [(1, 500), (2, 20_500)] {
            let mut body = question(number, takes);
            body["+headers"] = json!({ header: seconds });
            client.ask(CHAT, body).await?;
        }
        Ok(())
    };
    for header in ["x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout"] {
        // This client has rounded 20.9 seconds down.
        let pair = Pair::record(AS_USUAL, async |client| agent(client, header, "20").await).await;
        for seconds in ["20", "600.0", "None"] {
            pair.gate(async |client| agent(client, header, seconds).await).await.assert_pass();
        }
        let report = pair.gate(async |client| agent(client, header, "10").await).await;
        assert_stale(&report, "call 2 has a timeout of 10.0 s, and its recorded reply took 20.5 s");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_made_while_the_agent_waits_are_seen() {
    let agent = async |client: Client, meanwhile: Value, after: u64| {
        let timer = async {
            loop {
                sleep(Duration::from_millis(after)).await;
                let _ = client.ask(CHAT, meanwhile.clone()).await;
            }
        };
        tokio::select! { reply = client.ask(CHAT, question(1, 2000)) => reply.map(drop), () = timer => Ok(()) }
    };
    let progress = json!({ "model": "gpt-4o-mini", "messages": [{ "role": "user", "content": "Say how far you are." }] });
    let pair = Pair::record(AS_USUAL, async |client| agent(client, progress.clone(), 60_000).await).await;
    pair.gate(async |client| agent(client, progress.clone(), 2500).await).await.assert_pass();
    assert_fails(&pair.gate(async |client| agent(client, progress.clone(), 500).await).await);
    let report = pair.gate(async |client| agent(client, question(1, 2000), 500).await).await;
    assert_fails(&report);
    assert!(report.to_string().contains("waited only 0.5 s"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_changes_nothing_keeps_the_recorded_times() {
    let pair =
        Pair::record(AS_USUAL, async |client| client.ask(CHAT, question(1, 800)).await.map(drop)).await;
    let recorded = pair.recording();
    let later = async |client: Client| {
        sleep(Duration::from_millis(70)).await;
        client.ask(CHAT, question(1, 0)).await.map(drop)
    };
    pair.accept(later).await.assert_pass();
    assert_eq!(pair.recording(), recorded);
}

#[test]
fn a_slow_stream_arrives_whole_and_outlasts_a_shorter_deadline() {
    let provider =
        Provider::with().plan([Reply::text("It is on its way.")]).delay(Duration::from_millis(250)).start();
    let project = project_with(&provider, &Agent::chat());
    let ask = |seconds: &str| {
        let body =
            r#"{"model":"gpt-4o","stream":true,"messages":[{"role":"user","content":"Where is it?"}]}"#;
        let call =
            format!("curl -sfN --max-time {seconds} --json '{body}' $OPENAI_BASE_URL/chat/completions");
        project.write("ask.sh", format!("{call} | grep -F 'data: [DONE]'"));
    };
    project.write("budgets/refund.toml", "command = ['sh', 'ask.sh']");
    ask("600");
    project.spendgate("baseline refresh --live").assert_exit(0);
    project.spendgate("gate").assert_exit(0);
    ask("0.6");
    project.spendgate("gate").assert_exit(3);
}
