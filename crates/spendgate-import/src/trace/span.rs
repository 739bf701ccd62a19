//! Reads one span as a model call.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use regex::Regex;
use spendgate_core::{Basis, Bill, Charge, Digest, Failure, FailureKind, Stop};
use spendgate_wire::Json;

use super::otlp::Span;
use super::{content, names, usage};
use crate::calls::Call;

/// One library's view of a model call.
#[derive(Debug)]
pub(super) struct ModelSpan {
    /// It is boxed, since it is large and the spans are moved from list to list.
    pub(super) call: Box<Call>,
    /// Identifies the span within all traces.
    pub(super) key: Option<Digest>,
    pub(super) library: Digest,
    /// The index of the file that has it.
    pub(super) file: usize,
    /// The bill was read from the provider's own reply.
    pub(super) has_own_bill: bool,
    pub(super) has_lifetimes: bool,
    /// The share of such traces that the sampler keeps, which is 1 unless the span says otherwise.
    pub(super) sample_rate: f64,
}

pub(super) enum Meaning {
    Call(ModelSpan),
    /// It is no model call, but has the counts of some, as an agent's span may.
    Summary,
    Other,
}

impl Span<'_> {
    /// Identifies the span of this trace that has an id.
    pub(super) fn key_of(&self, id: &Json) -> Option<Digest> {
        let digest = |id: &Json| Digest::quick(id.text().to_ascii_lowercase());
        (!id.text().is_empty()).then(|| digest(&self.trace_id).then(digest(id)))
    }

    pub(super) fn meaning(&self, library: &str, file: usize) -> Meaning {
        let attributes = self.attributes(|key| names::NAMESPACES.iter().any(|start| key.starts_with(start)));
        let text = |names: &[&str]| {
            names.iter().find_map(|name| attributes[*name].str().filter(|text| !text.is_empty()))
        };
        let counts = usage::of(&attributes);
        let embeds = match self.kind(&attributes) {
            Some(Kind::Reply) => false,
            Some(Kind::Embedding) => true,
            // A span that names no known kind is a call if it has a model. Without counts, its cost is unknown.
            None if text(names::MODEL).or(text(names::ASKED_MODEL)).is_some() => false,
            _ => return if counts.is_some() { Meaning::Summary } else { Meaning::Other },
        };

        let mut call =
            Call { trace: self.trace_id.str().map(Digest::quick), bill: Bill::unknown(), ..Call::default() };
        (call.at, call.took) = self.times();
        if let Some(whole) = content::whole(&attributes) {
            (call.request, call.reply, call.bill, call.failure) =
                (whole.request, whole.reply, whole.bill, whole.failure);
            call.shows_reply = true;
        } else if let Some(reply) = content::reply(&attributes).filter(|_| !embeds) {
            (call.reply, call.shows_reply) = (reply, true);
        }
        let answered = text(names::MODEL).map(str::to_owned).or(call.reply.model.take());
        let in_body =
            Some(call.request.model.as_str()).filter(|model| !model.is_empty() && *model != "unknown");
        let asked =
            text(names::ASKED_MODEL).or(in_body).or(answered.as_deref()).unwrap_or("unknown").to_owned();
        let is_loose = call.request.prompt.is_empty();
        if is_loose {
            call.request = content::request(&attributes, self.dropped_attributes_count.count() > 0);
            call.request.output_cap = names::OUTPUT_CAP.iter().find_map(|name| attributes[*name].u64());
        }
        (call.request.model, call.request.embeds) = (asked.clone(), embeds);
        call.shows_reply |= embeds;
        call.reply.id = text(names::REPLY_ID).map(str::to_owned).or(call.reply.id.take());
        call.reply.model = answered.clone();
        if call.reply.stop == Stop::Done {
            call.reply.stop = stop(&attributes);
        }

        let has_own_bill = call.bill.basis == Basis::Reported;
        if let Some(counts) = counts.filter(|_| !has_own_bill) {
            let mut charge = Charge { usage: counts.usage, ..Charge::default() };
            let tier =
                text(names::SERVICE_TIER).filter(|tier| !matches!(*tier, "default" | "standard" | "auto"));
            charge.terms.extend(tier.map(|tier| ("service_tier".to_owned(), tier.to_owned())));
            call.bill =
                Bill::new(if counts.has_output || embeds { Basis::Reported } else { Basis::Partial }, charge);
        }
        if let Some(charge) = call.bill.charges.first_mut() {
            charge.model = answered.unwrap_or_else(|| asked.clone());
            charge.asked_model = (asked != charge.model).then_some(asked);
            charge.provider_url = provider_url(attributes["server.address"].text(), text(names::PROVIDER))
                .or(charge.provider_url.take());
        }
        if is_loose && !embeds {
            content::infer_caching(&mut call.request, call.bill.main_usage());
        }
        if self.has_failed() || attributes["error.type"].present().is_some() {
            let failure = self.failure(&attributes);
            // A refusal is free. After any other failure the provider may have billed.
            if failure.status.is_some() && call.bill.basis == Basis::Unknown {
                call.bill = Bill::default();
            }
            call.failure = Some(failure);
        }
        Meaning::Call(ModelSpan {
            call: Box::new(call),
            key: self.key_of(&self.span_id),
            library: Digest::quick(library),
            file,
            has_own_bill,
            has_lifetimes: has_own_bill || counts.is_some_and(|counts| counts.has_lifetimes),
            sample_rate: self.sample_rate(&attributes),
        })
    }

    fn kind(&self, attributes: &Json) -> Option<Kind> {
        names::KINDS.iter().find_map(|(name, replies, embeddings)| {
            let own_name =
                self.name.str().filter(|own| *name == names::AI_SDK_OPERATION && own.starts_with("ai."));
            let value = attributes[*name].str().or(own_name)?.rsplit('.').next()?.to_ascii_lowercase();
            Some(match value.as_str() {
                value if replies.contains(&value) => Kind::Reply,
                value if embeddings.contains(&value) => Kind::Embedding,
                value
                    if *name == names::OPERATION
                        && !names::NO_CALLS.iter().any(|word| value.contains(word)) =>
                {
                    return None;
                }
                _ => Kind::Other,
            })
        })
    }

    fn times(&self) -> (Option<Timestamp>, Duration) {
        let [start, end] = [&self.start_time_unix_nano, &self.end_time_unix_nano]
            .map(|nanos| nanos.f64().filter(|nanos| *nanos > 0.0).map(|nanos| nanos as u64));
        let at = start.and_then(|start| Timestamp::from_nanosecond(start.into()).ok());
        (at, Duration::from_nanos(end.zip(start).map_or(0, |(end, start)| end.saturating_sub(start))))
    }

    /// The message is not kept, since a provider's error may quote the key or the prompt.
    fn failure(&self, attributes: &Json) -> Failure {
        static STATUS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)(?:^|code|status|error|http)\W{0,3}([45]\d\d)\b").expect("the pattern is valid")
        });
        const NAMED: [(&str, u16); 5] = [
            ("RateLimit", 429),
            ("BadRequest", 400),
            ("Authentication", 401),
            ("Overloaded", 529),
            ("InternalServer", 500),
        ];
        let said = [
            &attributes["http.response.status_code"],
            &attributes["error.type"],
            &attributes["exception.type"],
            &self.status["message"],
        ];
        let status = said.iter().map(|value| value.to_text()).find_map(|text| {
            let named = || NAMED.iter().find(|(name, _)| text.contains(name)).map(|(_, status)| *status);
            STATUS.captures(&text).and_then(|found| found[1].parse().ok()).or_else(named)
        });
        let message = status.map_or("the span ended in an error".into(), |status| format!("status {status}"));
        Failure::new(status.map_or(FailureKind::Cut, FailureKind::of_status), message).answered(status, None)
    }

    fn sample_rate(&self, attributes: &Json) -> f64 {
        let own = self.trace_state.text().split(',').find_map(|member| member.trim().strip_prefix("ot="));
        let of_state =
            own.into_iter().flat_map(|own| own.split(';')).find_map(|part| match part.split_once(':')? {
                // The threshold is the share that is dropped, as the digits of a hexadecimal fraction.
                ("th", digits) => Some(
                    1.0 - u64::from_str_radix(digits, 16).ok()? as f64
                        / 16f64.powi(digits.len().try_into().ok()?),
                ),
                ("p", power) => Some(0.5f64.powi(power.parse().ok()?)),
                _ => None,
            });
        let rate = of_state
            .or(attributes["sampling.probability"].f64())
            .or(attributes["SampleRate"].f64().map(f64::recip));
        rate.filter(|rate| (1e-12..1.0).contains(rate)).unwrap_or(1.0)
    }
}

enum Kind {
    Reply,
    Embedding,
    Other,
}

fn stop(attributes: &Json) -> Stop {
    let reason =
        names::FINISH_REASON.iter().find_map(|name| attributes[*name].present()).unwrap_or(&Json::Null);
    match reason.items().first().unwrap_or(reason).text().to_ascii_lowercase().as_str() {
        "length" | "max_tokens" => Stop::OutputCap,
        "content_filter" | "content-filter" | "refusal" | "safety" => Stop::Refusal,
        _ => Stop::Done,
    }
}

/// Returns the address that picks the prices. With none, they are those of the model's maker.
fn provider_url(host: &str, provider: Option<&str>) -> Option<String> {
    let provider = provider.unwrap_or_default().to_ascii_lowercase();
    let reseller = names::RESELLERS.iter().find(|(word, _)| provider.contains(word) || host.contains(word));
    let is_named = host.contains('.') && host.parse::<IpAddr>().is_err();
    reseller.map(|(_, url)| (*url).to_owned()).or_else(|| is_named.then(|| format!("https://{host}/v1")))
}
