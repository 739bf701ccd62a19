//! What a charge costs, from a project's own prices and from the bundled table.

use jiff::Timestamp;
use spendgate_core::budget::Settings;
use spendgate_core::cost::PriceBook;
use spendgate_core::{Basis, Bill, Charge, Quote, Usage, Usd};

const OWN_PRICES: &str = r#"
[prices.m-5]
input_mtok = 3
cache_read_mtok = 0.30
cache_write_mtok = 3.75
cache_write_1h_mtok = 6
output_mtok = 15
long_context = { above = 200000, input_mtok = 6, cache_read_mtok = 0.60, output_mtok = 30 }

[prices.local]
free = true

[prices.my-deployment]
same_as = "gpt-4o"
"#;

fn book() -> PriceBook {
    PriceBook::new(&Settings::parse(OWN_PRICES).unwrap().prices)
}

fn when() -> Timestamp {
    "2026-11-30T12:00:00Z".parse().unwrap()
}

fn charge(model: &str, usage: Usage) -> Charge {
    Charge { model: model.into(), usage, ..Charge::default() }
}

fn with_term(mut charge: Charge, term: &str, value: &str) -> Charge {
    charge.terms.insert(term.into(), value.into());
    charge
}

fn with_extra(mut charge: Charge, extra: &str, count: u64) -> Charge {
    charge.extras.insert(extra.into(), count);
    charge
}

fn cost(charge: &Charge) -> Option<Usd> {
    book().cost(&Bill::new(Basis::Reported, charge.clone()), when())
}

fn usd(amount: &str) -> Option<Usd> {
    Some(amount.parse().unwrap())
}

/// The same rates, once as a project's own and once from the table.
const THREE_DOLLAR_MODELS: [&str; 2] = ["m-5", "claude-sonnet-4-5"];

#[test]
fn each_bucket_has_its_own_rate() {
    let usage = Usage::new(3010, 100).with_cache(2000, 1000, 0);
    for model in THREE_DOLLAR_MODELS {
        assert_eq!(cost(&charge(model, usage)), usd("0.00588"), "{model}");
    }
}

#[test]
fn a_longer_cache_lifetime_costs_more() {
    let usage = Usage::new(1000, 0).with_cache(0, 1000, 400);
    for model in THREE_DOLLAR_MODELS {
        assert_eq!(cost(&charge(model, usage)), usd("0.00465"), "{model}");
    }
}

#[test]
fn a_twelve_hour_write_costs_double_though_the_table_lacks_its_rate() {
    let written = |long| cost(&charge("gpt-5.6-luna", Usage::new(2000, 0).with_cache(0, 1000, long)));
    assert_eq!(written(0), usd("0.00045"));
    assert_eq!(written(1000), usd("0.0007"));
}

#[test]
fn the_whole_prompt_picks_the_tier_for_every_bucket() {
    for model in THREE_DOLLAR_MODELS {
        assert_eq!(cost(&charge(model, Usage::new(210_000, 0).with_cache(160_000, 0, 0))), usd("0.396"));
        assert_eq!(cost(&charge(model, Usage::new(200_000, 0))), usd("0.6"));
    }
}

#[test]
fn many_short_calls_do_not_add_up_to_a_long_one() {
    for model in THREE_DOLLAR_MODELS {
        assert_eq!(book().cost_of_calls(&charge(model, Usage::new(300_000, 0)), 3, when()), usd("0.9"));
    }
}

#[test]
fn an_unknown_model_is_not_free_and_a_free_one_is_declared() {
    let unknown = charge("new-model-x", Usage::new(1000, 0));
    assert_eq!((cost(&unknown), book().row(&unknown).row), (None, None));
    assert_eq!(cost(&charge("local", Usage::new(1000, 10))), usd("0"));
}

#[test]
fn a_bill_with_an_unknown_part_has_no_cost() {
    let mut bill = Bill::new(Basis::Reported, charge("m-5", Usage::new(1000, 0)));
    bill.charges.push(charge("new-model-x", Usage::new(1, 1)));
    assert_eq!(book().cost(&bill, when()), None);
    assert_eq!(book().cost(&Bill::unknown(), when()), None);
    assert_eq!(book().cost(&Bill::default(), when()), usd("0"));
}

#[test]
fn a_similar_name_gets_no_price_or_a_loose_one() {
    let usage = Usage::new(1000, 0);
    assert_eq!(cost(&charge("m-5.4-mini", usage)), None);
    assert!(book().row(&charge("claude-sonnet-4-5-mini", usage)).loose);
    assert!(book().row(&charge("gpt-4o-2612", usage)).loose);
}

#[test]
fn aliases_and_dated_snapshots_are_exact() {
    let names = [
        ("m-5-2026-01-31", "0.003"),
        ("my-deployment", "0.0025"),
        ("claude-sonnet-4-20250514", "0.003"),
        ("claude-sonnet-4-5@20250929", "0.003"),
        ("gpt-5.4-2026-11-30", "0.0025"),
    ];
    for (model, price) in names {
        let charge = charge(model, Usage::new(1000, 0));
        assert_eq!((cost(&charge), book().row(&charge).loose), (usd(price), false), "{model}");
    }
}

#[test]
fn the_providers_address_picks_the_price_list() {
    let on_bedrock = Charge {
        provider_url: Some("https://bedrock-runtime.us-east-1.amazonaws.com/model".into()),
        ..charge("us.anthropic.claude-sonnet-4-5-20250929-v1:0", Usage::new(1000, 0))
    };
    assert_eq!((cost(&on_bedrock), book().row(&on_bedrock).loose), (usd("0.0033"), false));
}

#[test]
fn service_tiers_and_regions_move_the_price() {
    let standard = || charge("gpt-5.4", Usage::new(1000, 0));
    assert_eq!(cost(&standard()), usd("0.0025"));
    assert_eq!(cost(&with_term(standard(), "service_tier", "priority")), usd("0.005"));
    assert_eq!(cost(&with_term(standard(), "service_tier", "flex")), usd("0.00125"));
    let claude = charge("claude-sonnet-4-5", Usage::new(1000, 0));
    assert_eq!(cost(&with_term(claude, "inference_geo", "us")), usd("0.0033"));
}

#[test]
fn searches_are_paid_by_the_use() {
    let searching = with_extra(charge("claude-sonnet-4-5", Usage::new(1000, 0)), "web_searches", 2);
    assert_eq!(cost(&searching), usd("0.023"));
    assert!(book().row(&searching).unlisted().is_empty());
}

#[test]
fn a_tier_or_fee_with_no_rate_is_named() {
    let tier = |tier| book().row(&with_term(charge("gpt-5.4", Usage::new(1000, 0)), "service_tier", tier));
    assert_eq!(tier("ultrafast").unlisted(), ["service tier `ultrafast`"]);
    assert!(tier("priority").unlisted().is_empty());
    let searching = with_extra(charge("m-5", Usage::new(1000, 0)), "web_searches", 2);
    assert_eq!(book().row(&searching).unlisted(), ["web searches"]);
}

#[test]
fn audio_is_priced_when_its_share_of_the_cache_is_not_given() {
    let heard = |input, read| {
        let usage = Usage::new(input, 0).with_cache(read, 0, 0);
        cost(&with_extra(charge("gemini-2.5-flash", usage), "input_audio_tokens", 1000))
    };
    assert_eq!(heard(3000, 1000), usd("0.00133"));
    // At least 500 of the audio tokens must have come from the cache.
    assert_eq!(heard(2000, 1500), usd("0.00058"));
    assert_eq!(heard(400, 0), usd("0.0004"));
}

#[test]
fn the_providers_own_cost_wins_and_follows_a_changed_prompt() {
    let quoted = |model: &str, input| {
        let quote = Quote { cost_usd: "0.01".parse().unwrap(), usage: Usage::new(1000, 0) };
        cost(&Charge { quote: Some(quote), ..charge(model, Usage::new(input, 0)) })
    };
    assert_eq!(quoted("m-5", 1000), usd("0.01"));
    assert_eq!(quoted("m-5", 2000), usd("0.013"));
    assert_eq!(quoted("new-model-x", 2000), usd("0.02"));
}

#[test]
fn sums_of_money_are_exact() {
    let tiny = cost(&charge("m-5", Usage::new(1, 0).with_cache(1, 0, 0))).unwrap();
    assert_eq!(Some(std::iter::repeat_n(tiny, 1_000_000).sum()), usd("0.3"));
}

#[test]
fn an_openai_embedding_model_has_its_price_behind_any_host() {
    let embedding = charge("text-embedding-3-small", Usage::new(1_000_000, 0));
    assert_eq!(book().cost_of_calls(&embedding, 1, when()), Usd::from_dollars(0.02));
}

#[test]
fn a_tier_has_its_rate_under_whichever_term_the_table_lists_it() {
    let usual = charge("claude-opus-5-6", Usage::new(100_000, 10_000));
    for (tier, dollars) in [("fast", "1.2"), ("batch", "0.3")] {
        assert_eq!(cost(&with_term(usual.clone(), "service_tier", tier)), usd(dollars), "{tier}");
    }
    assert_eq!(cost(&usual), usd("0.6"));
}

#[test]
fn a_provider_is_known_by_each_of_its_hosts_and_a_gateway_charges_the_makers_price() {
    let row = |host: &str, model| {
        let provider_url = Some(format!("https://{host}/v1"));
        book().row(&Charge { provider_url, ..charge(model, Usage::new(1000, 0)) }).row
    };
    let llama = "meta-llama/Llama-3-8b-chat-hf";
    assert!(row("api.together.ai", llama).is_some_and(|found| Some(found) == row("api.together.xyz", llama)));
    for (model, listed) in [
        ("openai/gpt-4o", Some("openai/gpt-4o")),
        ("anthropic/claude-sonnet-4.5", Some("anthropic/claude-sonnet-4-5")),
        ("someone/gpt-4o-zzz", None),
    ] {
        assert_eq!(row("ai-gateway.vercel.sh", model).as_deref(), listed, "{model}");
    }
}
