//! What a replayed request would have been billed.

use std::sync::LazyLock;

use regex::Regex;

use super::Recording;
use crate::cost::{Estimator, cache};
use crate::ledger::{Basis, Bill, Charge, Fit, Ledger, Record, Request, Usage};

/// The bill for answering a request with a recorded reply. `asked` is an empty charge to the model it names.
pub fn bill(record: &Record, exchange: &Record, asked: Charge, estimator: &Estimator) -> Bill {
    let (request, recorded) = (&record.request, &exchange.request);
    let mut bill = exchange.bill.clone();
    let unchanged = matches!(record.fit, Fit::Same(_)) && request.service_tier == recorded.service_tier;
    let Some(charge) = bill.charges.first_mut().filter(|_| !unchanged) else { return bill };
    charge.usage =
        charge.usage.with_input(estimator.input_near(request, recorded, charge.usage.input_tokens));
    if request.model != recorded.model {
        // A replay has no provider, so only the recording knows whose price list applies.
        let provider_url = charge.provider_url.take().filter(|_| request.dialect == recorded.dialect);
        *charge =
            Charge { model: asked.model, asked_model: None, provider_url, quote: None, ..charge.clone() };
    }
    if request.service_tier != recorded.service_tier {
        charge.terms.remove("service_tier");
        charge.terms.extend(request.service_tier.clone().map(|tier| ("service_tier".to_owned(), tier)));
        charge.quote = None;
    }
    Bill { basis: bill.basis.max(Basis::Estimated), disputed_total: None, ..bill }
}

/// The bill for a request that has no recorded reply, as if it had been answered like the others.
pub fn bill_for_miss(
    request: &Request,
    recording: Option<&Recording>,
    asked: Charge,
    estimator: &Estimator,
) -> Bill {
    let exchanges = recording.iter().flat_map(|recording| recording.ledger().model_requests());
    let charges: Vec<&Charge> = exchanges
        .filter(|exchange| exchange.request.model == request.model)
        .filter_map(|exchange| exchange.bill.charges.first())
        .collect();
    let output = charges.iter().map(|charge| charge.usage).sum::<Usage>().output_tokens;
    let usage = Usage::new(estimator.input(request), output / charges.len().max(1) as u64);
    let like = charges.first().map_or(asked, |&charge| charge.clone());
    Bill::new(Basis::Estimated, Charge { usage, extras: Default::default(), ..like })
}

/// Whether a prompt's set-up shows a time in whole seconds that the recorded one does not.
///
/// A replay is so quick that such a clock would stand still, and hide that it breaks the prompt cache.
pub fn shows_slow_clock(request: &Request, recorded: &Request) -> bool {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(\d\d?:\d\d:\d\d|\b1[6-9]\d{8}\b)(\.\d)?").expect("the pattern is valid")
    });
    let setup = |request: &Request| {
        request.prompt.iter().filter(|b| b.kind().is_setup()).cloned().collect::<Vec<_>>()
    };
    let known = setup(recorded);
    setup(request).iter().filter(|block| !known.contains(block)).any(|block| {
        let mut clocks = CLOCK.captures_iter(block.text()).filter(|clock| clock.get(2).is_none());
        clocks.any(|clock| !known.iter().any(|block| block.text().contains(&clock[1])))
    })
}

/// Corrects the cached share of a replay's bill wherever the recorded share cannot be right any more.
pub fn correct_cached_share(run: &mut Ledger, recording: &Recording, estimator: &Estimator) {
    let provider_caches = cache::shows_cache_use(recording.ledger());
    let then = cache::from_cold(recording.ledger(), provider_caches, estimator);
    let now = cache::from_cold(run, provider_caches, estimator);
    for (record, modelled) in run.records.iter_mut().zip(now.records) {
        let as_recorded = match record.fit {
            Fit::Same(exchange) => is_cached_alike(&modelled, &then.records[exchange]),
            _ => false,
        };
        if !as_recorded && record.bill != modelled.bill {
            record.bill = modelled.bill;
            record.bill.basis = record.bill.basis.max(Basis::Estimated);
        }
    }
}

fn is_cached_alike(a: &Record, b: &Record) -> bool {
    let (a, b) = (a.bill.main_usage(), b.bill.main_usage());
    let close = |part: fn(&Usage) -> u64| part(&a).abs_diff(part(&b)) <= a.input_tokens / 50;
    close(|u| u.cache_read_tokens) && close(|u| u.cache_write_tokens) && close(|u| u.long_cache_write_tokens)
}
