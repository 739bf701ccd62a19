//! Real provider traffic, against usage and costs that were worked out independently.
//!
//! `SPENDGATE_SHARED` names a folder whose `traffic/*.jsonl` files hold one exchange a line.

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use http::HeaderMap;
use serde::Deserialize;
use spendgate_core::cost::PriceBook;
use spendgate_core::{Basis, Bill, Usage};
use spendgate_wire::{End, Reader};

use crate::support::{Asked, Metered, ask, headers};

/// The moment whose prices the expected costs use.
const PRICED_AT: &str = "2026-08-24T12:00:00Z";

const AGREES: &str = "within 1% of the reference";
/// Where the two differ, the provider's own figure is the true one.
const AGREES_WITH_PROVIDER: &str = "within 1% of the provider's own figure";

#[derive(Deserialize)]
struct TrafficSample {
    id: String,
    host: String,
    flags: Vec<String>,
    request: Sent,
    response: Received,
    expect: Expected,
}

#[derive(Deserialize)]
struct Sent {
    path: String,
    body: String,
}

#[derive(Deserialize)]
struct Received {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Option<String>,
    body_base64: Option<String>,
}

#[derive(Deserialize)]
struct Expected {
    input_tokens: Option<u64>,
    cache_read_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    output_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
    tool_calls: Vec<String>,
    cost_usd: Option<f64>,
    provider_total_tokens: Option<u64>,
    provider_cost_usd: Option<f64>,
}

fn exchanges() -> Vec<TrafficSample> {
    let shared = PathBuf::from(std::env::var_os("SPENDGATE_SHARED").expect("SPENDGATE_SHARED is set"));
    let mut files: Vec<_> =
        shared.join("traffic").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    let text: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let exchanges: Vec<TrafficSample> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!exchanges.is_empty());
    exchanges
}

impl TrafficSample {
    fn asked(&self) -> Asked {
        ask(&format!("https://{}{}", self.host, self.request.path), &self.request.body)
    }

    fn headers(&self) -> HeaderMap {
        headers(self.response.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }

    fn body(&self) -> Vec<u8> {
        match &self.response.body_base64 {
            Some(encoded) => base64::prelude::BASE64_STANDARD.decode(encoded).unwrap(),
            None => self.response.body.clone().unwrap_or_default().into_bytes(),
        }
    }

    fn metered(&self, chunk_bytes: usize) -> Metered {
        self.asked().meter(
            self.response.status,
            &self.headers(),
            self.body().chunks(chunk_bytes),
            End::Complete,
        )
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given == flag)
    }

    fn expected_usage(&self) -> Option<Usage> {
        let expect = &self.expect;
        let usage = Usage::new(expect.input_tokens?, expect.output_tokens?);
        let usage = usage.with_cache(expect.cache_read_tokens?, expect.cache_write_tokens?, 0);
        Some(usage.with_reasoning(expect.reasoning_tokens?))
    }

    fn has_right_tokens(&self, bill: &Bill) -> bool {
        let Some(mut ours) = bill.usage() else { return false };
        ours.long_cache_write_tokens = 0;
        match self.expected_usage() {
            None if self.response.status != 200 => *bill == Bill::default(),
            // A reply without counts, or with a prompt of no tokens, was still paid for.
            None => bill.basis == Basis::Estimated && ours.input_tokens > 0,
            Some(_) if self.has("zero_input") => bill.basis == Basis::Estimated && ours.input_tokens > 0,
            Some(_) if bill.basis != Basis::Reported => false,
            // The reference does not read Mistral's `num_cached_tokens`.
            Some(expected) if self.has("oracle_misses_cache") => {
                ours.cache_read_tokens > 0 && ours.with_cache(0, 0, 0) == expected
            }
            // The reference leaves out an advisor's tokens, which are billed.
            Some(expected) if self.has("iterations_not_in_usage") => {
                bill.main_usage() == expected && ours.total_tokens() > expected.total_tokens()
            }
            // Either the total reveals hidden thinking, or it is kept beside the counts.
            Some(expected) if self.has("total_mismatch") => {
                let total = bill.disputed_total.unwrap_or(ours.total_tokens());
                ours.input_tokens == expected.input_tokens && Some(total) == self.expect.provider_total_tokens
            }
            Some(expected) => ours == expected && bill.disputed_total.is_none(),
        }
    }

    /// Why our cost should differ from the reference's, if it should.
    fn cause_of_other_cost(&self, bill: &Bill, prices: &PriceBook) -> Option<&'static str> {
        let cost = |bill: &Bill| Some(prices.cost(bill, PRICED_AT.parse().unwrap())?.dollars());
        let mut without_fees = bill.clone();
        without_fees
            .charges
            .iter_mut()
            .for_each(|charge| charge.extras.retain(|key, _| key != "web_searches"));
        if is_near(cost(bill), self.expect.provider_cost_usd) {
            Some(AGREES_WITH_PROVIDER)
        } else if is_near(cost(&without_fees), self.expect.cost_usd) {
            Some("the reference leaves out search fees")
        } else {
            let flags = ["oracle_misses_cache", "iterations_not_in_usage", "total_mismatch", "zero_input"];
            flags.into_iter().find(|flag| self.has(flag) && cost(bill).is_some())
        }
    }
}

fn is_near(ours: Option<f64>, theirs: Option<f64>) -> bool {
    ours.zip(theirs).is_some_and(|(ours, theirs)| (ours - theirs).abs() <= theirs * 0.01)
}

fn assert_none(wrong: &[String]) {
    assert!(wrong.is_empty(), "{} exchanges are wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_traffic_has_the_expected_tokens_and_tools() {
    let mut wrong = Vec::new();
    for exchange in exchanges() {
        let Metered { bill, reply, failure } = exchange.metered(usize::MAX);
        let TrafficSample { id, expect, .. } = &exchange;
        if !exchange.has_right_tokens(&bill) {
            wrong.push(format!("{id}: expected {:?}, got {bill:?}", exchange.expected_usage()));
        }
        if !reply.tool_names().eq(&expect.tool_calls) {
            let names: Vec<_> = reply.tool_names().collect();
            wrong.push(format!("{id}: expected tools {:?}, got {names:?}", expect.tool_calls));
        }
        if failure.is_some() != (exchange.response.status != 200 || exchange.has("error_in_200")) {
            wrong.push(format!("{id}: status {}, failure {failure:?}", exchange.response.status));
        }
        if exchange.response.status == 200 && exchange.asked().request.prompt.is_empty() {
            wrong.push(format!("{id}: no prompt was read"));
        }
    }
    assert_none(&wrong);
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_traffic_reads_the_same_in_chunks_of_any_size() {
    for exchange in exchanges() {
        let whole = exchange.metered(usize::MAX);
        for chunk_bytes in [1, 7, 1000] {
            assert_eq!(exchange.metered(chunk_bytes), whole, "{} in chunks of {chunk_bytes}", exchange.id);
        }
    }
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_traffic_costs_what_the_reference_says() {
    let prices = PriceBook::default();
    let (mut outcomes, mut wrong) = (BTreeMap::<&str, usize>::new(), Vec::new());
    let priced: Vec<_> =
        exchanges().into_iter().filter(|exchange| exchange.expect.cost_usd.is_some()).collect();
    for exchange in &priced {
        let bill = exchange.metered(usize::MAX).bill;
        let ours = prices.cost(&bill, PRICED_AT.parse().unwrap()).map(|cost| cost.dollars());
        let agrees = is_near(ours, exchange.expect.cost_usd).then_some(AGREES);
        match agrees.or_else(|| exchange.cause_of_other_cost(&bill, &prices)) {
            Some(outcome) => *outcomes.entry(outcome).or_default() += 1,
            None => {
                wrong.push(format!("{}: {ours:?} for {:?}: {bill:?}", exchange.id, exchange.expect.cost_usd))
            }
        }
    }
    println!("of {} priced exchanges: {outcomes:#?}", priced.len());
    assert_none(&wrong);
    assert!((outcomes[AGREES] + outcomes[AGREES_WITH_PROVIDER]) * 100 >= priced.len() * 97);
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_replies_survive_being_stored_and_served_again() {
    let mut wrong = Vec::new();
    for exchange in exchanges() {
        let (asked, first) = (exchange.asked(), exchange.metered(usize::MAX));
        if first.failure.is_some() {
            continue;
        }
        let mut reader = Reader::new(&asked.call, 200, &exchange.headers());
        reader.push(&exchange.body());
        let stored = spendgate_wire::Json::parse(&*reader.finish(End::Complete).answer().document).unwrap();
        let served = asked.call.render(&stored);
        let headers =
            served.headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let again = asked.meter(200, &HeaderMap::from_iter(headers), served.frames, End::Complete);
        // A stream that did not ask for usage is served without it.
        let unasked = asked.call.is_stream() && !exchange.request.body.contains("include_usage");
        let lacks_usage = unasked && asked.request.dialect == "openai-chat";
        if again.reply != first.reply || again.failure.is_some() || !(again.bill == first.bill || lacks_usage)
        {
            wrong.push(format!("{}:\n  {first:?}\n  {again:?}", exchange.id));
        }
    }
    assert_none(&wrong);
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_model_names_are_seldom_loose_matches() {
    let prices = PriceBook::default();
    let charges = exchanges().into_iter().flat_map(|exchange| exchange.metered(usize::MAX).bill.charges);
    let rows: std::collections::BTreeSet<_> = charges.map(|charge| prices.row(&charge)).collect();
    let loose: Vec<_> = rows.iter().filter(|row| row.loose).map(|row| format!("{row:?}")).collect();
    println!("{} of {} rows warn:\n{}", loose.len(), rows.len(), loose.join("\n"));
    assert!(loose.len() * 10 <= rows.len());
}

#[test]
#[ignore = "needs SPENDGATE_SHARED"]
fn shared_requests_that_a_provider_took_have_no_unpaired_tool_call() {
    let is_refused = |sample: &TrafficSample| {
        let Asked { call, request } = sample.asked();
        sample.response.status == 200 && request.held_history.is_none() && call.unpaired(&request).is_some()
    };
    let refused = Vec::from_iter(exchanges().into_iter().filter(is_refused).map(|sample| sample.id));
    assert_eq!(refused, [""; 0]);
}
