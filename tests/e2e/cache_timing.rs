//! A cache that is lost to timing: requests that start together, and clocks in a prompt.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::json;
use spendgate::{Metric, Report};
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::text;
use tokio::time::{Instant, sleep};

use crate::cache_rules::QUESTIONS;
use crate::pair::{
    AS_USUAL, CHAT, Client, Done, MESSAGES, Pair, Serve, assert_fails, assert_only_prompt_changed,
};

/// Asks under one marked prompt, so many questions at a time.
async fn at_once(client: Client, questions: &[&str], workers: usize) -> Done {
    let system = json!([{ "type": "text", "text": SYSTEM_PROMPT.repeat(80), "cache_control": { "type": "ephemeral" } }]);
    let ask = |question| {
        let messages = json!([{ "role": "user", "content": question }]);
        let body =
            json!({ "model": "claude-sonnet-5", "system": system, "messages": messages, "+takes": 900 });
        client.ask(MESSAGES, body)
    };
    for questions in questions.chunks(workers) {
        try_join_all(questions.iter().map(ask)).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn first_requests_that_start_together_all_write_whichever_they_are() {
    let reversed = Vec::from_iter(QUESTIONS.into_iter().rev());
    for workers in [1, 2] {
        let pair = Pair::record(AS_USUAL, async |client| at_once(client, &QUESTIONS, workers).await).await;
        for order in [&QUESTIONS[..], &reversed] {
            pair.gate(async |client| at_once(client, order, workers).await).await.assert_pass();
            let report = pair.gate(async |client| at_once(client, order, workers + 1).await).await;
            assert_fails(&report);
            assert!(report.to_string().contains("now sent together"), "{report}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn requests_that_start_together_all_miss_an_automatic_cache() {
    let serve: Serve = |_, request, reply| {
        if !text(&request["messages"][0]["content"]).ends_with(QUESTIONS[0]) {
            let read = reply["usage"]["prompt_tokens"].as_u64().unwrap() - 50;
            reply["usage"]["prompt_tokens_details"] = json!({ "cached_tokens": read });
        }
    };
    // What they share is not a block of its own, but the start of one.
    let ask = async |client: &Client, question: &str| {
        let messages = json!([{ "role": "user", "content": SYSTEM_PROMPT.repeat(120) + question }]);
        client.ask(CHAT, json!({ "model": "gpt-4.1", "messages": messages, "+takes": 900 })).await
    };
    let in_waves = async |client: Client, first: usize| {
        for questions in [&QUESTIONS[..first], &QUESTIONS[first..]] {
            try_join_all(questions.iter().map(|question| ask(&client, question))).await?;
        }
        Ok(())
    };
    let in_turn = async |client: Client| {
        for question in QUESTIONS {
            ask(&client, question).await?;
        }
        Ok(())
    };
    let pair = Pair::record(serve, &in_turn).await;
    pair.gate(&in_turn).await.assert_pass();
    pair.gate(async |client| in_waves(client, 1).await).await.assert_pass();
    assert_fails(&pair.gate(async |client| in_waves(client, 4).await).await);

    let pair = Pair::record(serve, async |client| in_waves(client, 2).await).await;
    pair.gate(async |client| in_waves(client, 2).await).await.assert_pass();
    assert_fails(&pair.gate(async |client| in_waves(client, 4).await).await);

    // A provider that never showed a cache has none to lose.
    let pair = Pair::record(AS_USUAL, &in_turn).await;
    pair.gate(async |client| in_waves(client, 4).await).await.assert_pass();
}

/// Asks each question under one marked prompt, one every so many milliseconds, or else in turn.
async fn staggered(client: &Client, manual: &str, gap: Option<u64>) -> Done {
    let system = json!([{ "type": "text", "text": manual.to_owned() + &SYSTEM_PROMPT.repeat(80), "cache_control": { "type": "ephemeral" } }]);
    let ask = async |(position, question): (u64, &str)| {
        sleep(Duration::from_millis(position * gap.unwrap_or(0))).await;
        let messages = json!([{ "role": "user", "content": question }]);
        // The last reply is the slowest, so that the first one of a replay is slower than it was.
        let takes = if question == QUESTIONS[QUESTIONS.len() - 1] { 2500 } else { 400 };
        let body =
            json!({ "model": "claude-sonnet-5", "system": system, "messages": messages, "+takes": takes });
        client.ask(MESSAGES, body).await
    };
    for wave in Vec::from_iter((0..).zip(QUESTIONS)).chunks(gap.map_or(1, |_| QUESTIONS.len())) {
        try_join_all(wave.iter().copied().map(ask)).await?;
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn requests_that_start_apart_race_until_the_first_reply_would_have_begun() {
    let pair = Pair::record(AS_USUAL, async |client| staggered(&client, "", None).await).await;
    assert_fails(&pair.gate(async |client| staggered(&client, "", Some(150)).await).await);
    pair.gate(async |client| staggered(&client, "", Some(450)).await).await.assert_pass();

    let pair = Pair::record(AS_USUAL, async |client| staggered(&client, "", Some(150)).await).await;
    for gap in [150, 120, 200] {
        pair.gate(async |client| staggered(&client, "", Some(gap)).await).await.assert_pass();
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_stops_looking_for_races_unless_it_finds_one() {
    let agent = async |client: Client, gap| {
        for manual in 0..9 {
            staggered(&client, &format!("This is manual number {manual}. "), gap).await?;
        }
        Ok(())
    };
    let pair = Pair::record(AS_USUAL, async |client| agent(client, None).await).await;
    let started = Instant::now();
    pair.gate(async |client| agent(client, None).await).await.assert_pass();
    assert_eq!(started.elapsed().as_secs(), 4);
    assert_fails(&pair.gate(async |client| agent(client, Some(0)).await).await);
}

/// Asks each question under a prompt that starts with a time, which `stamp` makes of the seconds so far.
async fn with_clock(client: Client, takes: u64, stamp: fn(u64) -> String) -> Done {
    let started = Instant::now();
    for question in QUESTIONS {
        let prompt = format!("It is {}. {}", stamp(started.elapsed().as_secs()), SYSTEM_PROMPT.repeat(80));
        let system = json!([{ "type": "text", "text": prompt, "cache_control": { "type": "ephemeral" } }]);
        let messages = json!([{ "role": "user", "content": question }]);
        let body =
            json!({ "model": "claude-sonnet-5", "system": system, "messages": messages, "+takes": takes });
        client.ask(MESSAGES, body).await?;
    }
    Ok(())
}

fn change_in_cost(report: &Report) -> f64 {
    let cost = report.runs[0].comparison.iter().find(|row| row.metric == Metric::CostUsd).unwrap();
    cost.now.unwrap() / cost.baseline.unwrap() - 1.0
}

#[tokio::test(start_paused = true)]
async fn a_recorded_clock_costs_as_much_in_a_replay_until_it_stands_still() {
    let pair =
        Pair::record(AS_USUAL, async |client| with_clock(client, 1200, |at| format!("09:00:0{at}")).await)
            .await;
    let report = pair.gate(async |client| with_clock(client, 0, |at| format!("11:30:0{at}")).await).await;
    report.assert_pass();
    assert!(change_in_cost(&report).abs() < 0.01, "{report}");
    let report = pair.gate(async |client| with_clock(client, 0, |_| "11:30:00".into()).await).await;
    assert!(change_in_cost(&report) < -0.3, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_starts_to_move_fails() {
    let pair =
        Pair::record(AS_USUAL, async |client| with_clock(client, 1200, |_| "09:00:00".into()).await).await;
    pair.gate(async |client| with_clock(client, 0, |_| "11:30:00".into()).await).await.assert_pass();
    assert_fails(&pair.gate(async |client| with_clock(client, 0, |at| format!("11:30:0{at}")).await).await);
    assert_fails(
        &pair.gate(async |client| with_clock(client, 0, |at| format!("20261230-11300{at}")).await).await,
    );
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_moves_only_because_the_machine_is_slow_costs_nothing() {
    static READINGS: AtomicU64 = AtomicU64::new(0);
    let started = Instant::now();
    let pair =
        Pair::record(AS_USUAL, async |client| with_clock(client, 10, |at| format!("09:00:0{at}")).await)
            .await;
    assert!(started.elapsed() < Duration::from_millis(200), "a live reply was delayed");
    let on_a_slow_machine = |_| format!("11:30:0{}", READINGS.fetch_add(1, Ordering::Relaxed));
    pair.gate(async |client| with_clock(client, 0, on_a_slow_machine).await).await.assert_pass();
}

/// Two conversations of three turns, side by side. `opening` makes the first message anew for each turn.
async fn two_chats(client: Client, opening: impl Fn(&str) -> String) -> Done {
    let chat = async |question: &str| {
        let mut later = Vec::new();
        for turn in 0..3 {
            let first = json!({ "role": "user", "content": opening(question) + &SYSTEM_PROMPT.repeat(80) });
            let messages = Vec::from_iter([first].into_iter().chain(later.clone()));
            let body = json!({ "model": "claude-sonnet-5", "messages": messages, "cache_control": { "type": "ephemeral" }, "+takes": 1200 });
            let reply = client.ask(MESSAGES, body).await?;
            later.push(json!({ "role": "assistant", "content": reply["content"] }));
            later.push(json!({ "role": "user", "content": format!("Go on with part {turn}.") }));
        }
        Done::Ok(())
    };
    try_join_all(QUESTIONS[..2].iter().map(|question| chat(question))).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_clock_in_the_first_message_fails_if_it_is_read_again_on_each_turn() {
    let pair = Pair::record(AS_USUAL, async |client| two_chats(client, str::to_owned).await).await;
    let fixed = |question: &str| format!("{question} It is 11:30:00.");
    assert_only_prompt_changed(&pair.gate(async |client| two_chats(client, fixed).await).await);
    let started = Instant::now();
    let stamped = |question: &str| format!("{question} It is 11:30:0{}.", started.elapsed().as_secs());
    assert_fails(&pair.gate(async |client| two_chats(client, stamped).await).await);
}
