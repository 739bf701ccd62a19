//! What Chat Completions, Responses and the providers that copy them have in common.

use spendgate_core::{Basis, Bill, Breakpoint, Caching, Charge, Digest, FailureKind, Quote, Usage, Usd};

use super::prompt::Prompt;
use crate::json::object;
use crate::render::Problem;
use crate::swap::Outgoing;
use crate::{Json, Keys, Rendered};

pub(super) static KEYS: Keys = Keys {
    upstream: "openai",
    variables: &[
        "OPENAI_API_KEY",
        "CODEX_API_KEY",
        "AZURE_OPENAI_API_KEY",
        "AZURE_API_KEY",
        "OPENROUTER_API_KEY",
        "DEEPSEEK_API_KEY",
        "GROQ_API_KEY",
        "MISTRAL_API_KEY",
        "XAI_API_KEY",
        "TOGETHER_API_KEY",
        "FIREWORKS_API_KEY",
        "CEREBRAS_API_KEY",
        "PERPLEXITY_API_KEY",
        "AI_GATEWAY_API_KEY",
    ],
    logins: &[],
    is_ruled_out_by_a_login: false,
};

/// Returns the model that a request asks for. Azure names a deployment in the path, and may leave the model out of
/// the body.
pub(super) fn asked_model<'a>(path: &'a str, body: &'a Json) -> &'a str {
    let deployment = path.split_once("/deployments/").and_then(|(_, rest)| rest.split('/').next());
    body["model"].str().or(deployment).unwrap_or_default()
}

/// Names a model wherever the request names one. At Azure the deployment decides, whatever the body says.
pub(super) fn write_model(request: &mut Outgoing, model: &str) {
    let is_deployed = request.name_in_path("/deployments/", &['/'], model);
    if !is_deployed || !request.body["model"].is_null() {
        request.body["model"] = model.into();
    }
}

/// Returns an empty prompt, whose marks have the lifetime that the request asks for unless they name their own.
pub(super) fn prompt(body: &Json) -> Prompt {
    Prompt::with_long_lived_marks(body["prompt_cache_options"]["ttl"] == "12h")
}

pub(super) fn caching(body: &Json, prompt: &Prompt) -> Caching {
    let options = &body["prompt_cache_options"];
    let opted_out = options["mode"] == "explicit";
    let implicit = (options["ttl"] == "12h" && !opted_out)
        .then_some(Breakpoint { blocks: prompt.blocks.len(), long_lived: true });
    Caching {
        automatic: true,
        opted_out,
        key: body["prompt_cache_key"].str().map(|key| Digest::of([key]).to_string()),
        retained: body["prompt_cache_retention"] == "24h",
        breakpoints: prompt.breakpoints.iter().copied().chain(implicit).collect(),
    }
}

/// Reads `usage`, whose input and output are named `input` and `output`.
pub(super) fn read_usage(document: &Json, input: &str, output: &str) -> Option<Bill> {
    let counts = &document["usage"];
    let (input_details, output_details) =
        (&counts[&[input, "_details"].concat()], &counts[&[output, "_details"].concat()]);
    let (input, mut output) = (counts[input].u64()?, counts[output].count());
    let total = counts["total_tokens"].u64();
    let mut reasoning = output_details["reasoning_tokens"].or(&counts["reasoning_tokens"]).count();
    // xAI and Google leave reasoning out of the output count, which their totals give away.
    let unlisted = total.unwrap_or_default().saturating_sub(input + output);
    if unlisted > 0 && (unlisted == reasoning || document["model"].text().contains("gemini")) {
        (output, reasoning) = (output + unlisted, reasoning.max(unlisted));
    }
    // Compatible providers repeat the same tokens under names of their own.
    let reads = ["prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens", "cached_tokens"];
    let read =
        reads.iter().map(|key| counts[*key].count()).fold(input_details["cached_tokens"].count(), u64::max);
    let write =
        input_details["cache_write_tokens"].count().max(counts["cache_creation_input_tokens"].count());
    let long_write = input_details["cache_write_tokens_details"]["ttl_12h_tokens"].count();
    let usage = Usage::new(input, output).with_cache(read, write, long_write).with_reasoning(reasoning);

    let mut charge = Charge { usage, quote: quote(counts, usage), ..Charge::default() };
    set_service_tier(&mut charge, document["service_tier"].or(&counts["service_tier"]));
    add_extra(&mut charge, "input_audio_tokens", input_details["audio_tokens"].count());
    add_extra(&mut charge, "output_audio_tokens", output_details["audio_tokens"].count());
    add_extra(&mut charge, "output_image_tokens", output_details["image_tokens"].count());
    let disputed_total = total.filter(|&total| total != usage.total_tokens());
    Some(Bill { disputed_total, ..Bill::new(Basis::Reported, charge) })
}

/// Returns the price that the provider itself puts on a call.
pub(super) fn quote(counts: &Json, usage: Usage) -> Option<Quote> {
    const TICKS_PER_DOLLAR: f64 = 1e10;
    let cost = counts["cost"]["total_cost"].or(&counts["cost"]).f64();
    let dollars = cost.or_else(|| Some(counts["cost_in_usd_ticks"].f64()? / TICKS_PER_DOLLAR))?;
    // With the user's own key, a router's figure is only its fee.
    let upstream = if counts["is_byok"].is_true() {
        counts["cost_details"]["upstream_inference_cost"].f64()
    } else {
        None
    };
    Some(Quote { cost_usd: Usd::from_dollars(dollars + upstream.unwrap_or_default())?, usage })
}

pub(super) fn set_service_tier(charge: &mut Charge, tier: &Json) {
    if let Some(tier) = special_tier(tier) {
        charge.terms.insert("service_tier".into(), tier);
    }
}

/// Returns a service tier's name, or `None` for the standard tier under any of its names.
pub(super) fn special_tier(tier: &Json) -> Option<String> {
    let standard = ["", "auto", "default", "standard", "standard_only", "on_demand", "unspecified"];
    Some(tier.text().to_lowercase()).filter(|tier| !standard.contains(&tier.as_str()))
}

pub(super) fn add_extra(charge: &mut Charge, key: &str, count: u64) {
    if count > 0 {
        charge.extras.insert(key.into(), count);
    }
}

pub(super) fn write_usage(usage: &Usage, input: &str, output: &str) -> Json {
    let mut cached =
        object! { "cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens };
    if usage.long_cache_write_tokens > 0 {
        cached["cache_write_tokens_details"] = object! { "ttl_12h_tokens": usage.long_cache_write_tokens };
    }
    Json::Null
        .with(input, usage.input_tokens)
        .with(output, usage.output_tokens)
        .with("total_tokens", usage.total_tokens())
        .with(&format!("{input}_details"), cached)
        .with(&format!("{output}_details"), object! { "reasoning_tokens": usage.reasoning_tokens })
}

/// Writes an error in OpenAI's form. The caller gives the wording of an overflow, since agents spot one by it and
/// it differs between the two APIs.
pub(super) fn write_error(problem: &Problem<'_>, overflow: String) -> Rendered {
    let (status, kind, code, message) = match problem.kind {
        FailureKind::RateLimit => (
            429,
            "requests",
            Some("rate_limit_exceeded"),
            "Rate limit reached on requests per minute.".into(),
        ),
        FailureKind::Quota => (
            429,
            "insufficient_quota",
            Some("credit_balance_exhausted"),
            "You exceeded your current quota.".into(),
        ),
        FailureKind::Overloaded => (
            503,
            "service_unavailable_error",
            Some("server_is_overloaded"),
            "The server is overloaded.".into(),
        ),
        FailureKind::Auth => {
            // LiteLLM takes any other wording for a bad request.
            (401, "invalid_request_error", Some("invalid_api_key"), "Incorrect API key provided.".into())
        }
        FailureKind::ContextOverflow => {
            (400, "invalid_request_error", Some("context_length_exceeded"), overflow)
        }
        FailureKind::BadRequest => (400, "invalid_request_error", None, problem.message.into()),
        _ => (500, "server_error", None, "The server had an error while processing the request.".into()),
    };
    let error = object! { "message": message, "type": kind, "param": Json::Null, "code": code };
    problem.with_wait(
        Rendered::json(status, &object! { "error": error }).with_header("x-request-id", "req_spendgate"),
    )
}

pub(super) fn stream_error() -> Json {
    object! {
        "message": "The server had an error while processing the request.",
        "type": "server_error",
        "param": Json::Null,
        "code": "server_error",
    }
}
