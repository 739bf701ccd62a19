//! Whether there is enough to judge by. Measuring nothing is never a pass.

use std::collections::BTreeSet;

use super::CheckContext;
use super::attachment::how_to_attach;
use crate::budget::{Check, Ending, Finding, Severity};
use crate::cost::{Metric, PriceRow};
use crate::ledger::{Charge, Record, RecordKind, Source};
use crate::report::HOW_TO_ATTACH_TOOLS;
use crate::util::text;

pub(super) fn no_calls(cx: &CheckContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let mut requests = run.ledger.model_requests();
    let to_attach = || {
        format!(
            "Unless it failed before its first call, the agent's client is not attached. {} \
             A gateway or a local model goes under [upstreams] in spendgate.toml. \
             claude and codex are attached when they are the command, and not from within a script.",
            how_to_attach(cx)
        )
    };
    let (message, fix) = match requests.clone().last() {
        _ if matches!(run.ending, Ending::NotStarted(_)) || run.ledger.breaker.is_some() => {
            return Vec::new();
        }
        None if cx.had_requests => return Vec::new(),
        // A tool's fault can end the agent before its first model call.
        None if cx.mode.had_fault() => return Vec::new(),
        None if cx.mode.is_imported() => {
            ("there is nothing to meter: no model call was found".into(), "Check that it is the right file.")
        }
        None if run.in_process => (
            "no model call went through the layers".into(),
            "Wrap the agent's client in the session's model layer.",
        ),
        None if !run.escapes.unread.is_empty() => (
            "no model call was metered".into(),
            "Have the client use a protocol that spendgate reads, such as plain HTTP.",
        ),
        None => ("no model call reached the proxy".into(), &*to_attach()),
        Some(Record { failure: Some(failure), .. })
            if run.completed()
                && !cx.mode.had_fault()
                && !run.was_refused()
                && !cx.is_stale
                && !requests.any(Record::is_good) =>
        {
            (
                format!("no model call was answered: {}", failure.message),
                "Check the key, the model's name and the upstream.",
            )
        }
        Some(_) => return Vec::new(),
    };
    vec![Finding::new(Check::NoCalls, Severity::Inconclusive, message, fix)]
}

pub(super) fn fault_not_fired(cx: &CheckContext<'_>) -> Vec<Finding> {
    let run = cx.run;
    let Some(chaos) = run.chaos.as_ref().filter(|_| !cx.mode.had_fault() && cx.metrics.requests > 0) else {
        return Vec::new();
    };
    let faults = &chaos.profile.faults;
    let has_no_tools = run.ledger.of_kind(RecordKind::Tool).next().is_none();
    if has_no_tools && faults.iter().any(|rule| rule.kind.strikes_tools()) {
        let message = format!(
            "no fault of profile {} fired: no tool call passed through spendgate",
            chaos.profile.name
        );
        return vec![Finding::new(
            Check::FaultNotFired,
            Severity::Inconclusive,
            message,
            HOW_TO_ATTACH_TOOLS,
        )];
    }
    let why = match run.ledger.injections.first() {
        Some(injection) => format!("it cannot apply to {}", run.ledger.records[injection.record].label()),
        None => format!("it selected none of the run's {}", text::count(cx.metrics.requests, "request")),
    };
    let message = format!("no fault of profile {} fired: {why}", chaos.profile.name);
    let fix = "Aim the fault at a call that the agent makes, raise its probability, or try another seed.";
    vec![Finding::new(Check::FaultNotFired, Severity::Inconclusive, message, fix)]
}

pub(super) fn not_judged(cx: &CheckContext<'_>) -> Vec<Finding> {
    let mut records = cx.run.ledger.records.iter().enumerate().filter(|_| cx.mode.is_guessing());
    let guess = records.find(|(_, record)| record.source == Source::Synthetic && record.is_good());
    Vec::from_iter(guess.map(|(index, record)| {
        let message = format!(
            "after the fault, {} got a synthetic reply, so the run's outcome and its cost are not known",
            record.label()
        );
        let fix = "Run it with --live to see what the model would answer.";
        Finding::new(Check::NotJudged, Severity::Inconclusive, message, fix).about([index])
    }))
}

pub(super) fn prices(cx: &CheckContext<'_>) -> Vec<Finding> {
    let charges = cx.run.ledger.records.iter().flat_map(|record| &record.bill.charges);
    let mut tariffs = BTreeSet::new();
    let charges = charges.filter(|charge| {
        let (extras, is_free) = (Vec::from_iter(charge.extras.keys()), charge.usage.total_tokens() == 0);
        tariffs.insert((
            &charge.model,
            &charge.asked_model,
            &charge.provider_url,
            &charge.terms,
            extras,
            charge.quote.is_some(),
            is_free,
        ))
    });
    let stored = cx.baseline.filter(|_| !cx.mode.is_refresh()).map(|baseline| &baseline.figures);
    let has_new_tier = |charge: &Charge| {
        charge.terms.get("service_tier").zip(stored).is_some_and(|(tier, stored)| !stored.has_tier(tier))
    };
    let rows: BTreeSet<_> =
        charges.map(|charge| (cx.pricing.book.row(charge), has_new_tier(charge))).collect();
    let limit = cx.scenario.limits.get(&Metric::CostUsd).filter(|_| !cx.mode.is_refresh());
    let is_limited = |model: &str| match limit {
        Some(limit) if limit.max.is_some() || limit.growth.is_none() => limit.max.is_some(),
        // A model that the baseline has too is held to its weighted tokens.
        _ => stored.map_or(limit.is_some(), |figures| {
            !figures.has_model(model) || figures.metrics.weighted_tokens.is_none()
        }),
    };
    let unless_limited = |is_limited| if is_limited { Severity::Inconclusive } else { Severity::Warn };
    let finding = |(row, has_new_tier): (PriceRow, bool)| {
        let fix = format!("Give its price under [prices.\"{}\"] in spendgate.toml.", row.model);
        match &row.row {
            None => {
                let severity = unless_limited(cx.run.has_cost_cap || is_limited(&row.model) || has_new_tier);
                Some(Finding::new(
                    Check::Unpriced,
                    severity,
                    format!("model {} has no known price, so the cost is unknown", row.model),
                    &fix,
                ))
            }
            Some(_)
                if stored.is_some_and(|figures| {
                    figures.metrics.known_cost().is_none()
                        && figures.metrics.weighted_tokens.is_some()
                        && !figures.has_model(&row.model)
                }) =>
            {
                let message =
                    format!("model {} is new, and the baseline has no cost to compare it with", row.model);
                let fix = "Give the price of the baseline's model under [prices] in spendgate.toml, or refresh the baseline.";
                Some(Finding::new(Check::Unpriced, unless_limited(is_limited(&row.model)), message, fix))
            }
            Some(found) => {
                let how = match row.unlisted().join(" or ") {
                    unlisted if !unlisted.is_empty() => format!("has no rate for {unlisted}"),
                    _ => row.loose.then_some("only resembles its name")?.to_owned(),
                };
                let message = format!("model {} is priced as {found}, which {how}", row.model);
                let hides_a_change = has_new_tier && row.unlisted_tier.is_some();
                let severity =
                    unless_limited(hides_a_change && limit.is_none_or(|limit| *limit != Default::default()));
                Some(Finding::new(Check::LoosePrice, severity, message, &fix))
            }
        }
    };
    rows.into_iter().filter_map(finding).collect()
}

pub(super) fn gaps(cx: &CheckContext<'_>) -> Vec<Finding> {
    let ledger = &cx.run.ledger;
    let records = || ledger.records.iter().enumerate();
    let warn = |check, message: String, fix| Finding::new(check, Severity::Warn, message, fix);
    let missing = ledger.gaps.iter().map(|gap| {
        warn(
            Check::LowerBound,
            format!("the totals are a lower bound: {gap}"),
            "Meter the agent through the proxy to see all of it.",
        )
    });
    let unmetered = records().filter(|(_, record)| record.is_unmetered_work()).map(|(index, record)| {
        let message = format!("{} is unmetered: spendgate does not know this endpoint", record.label());
        let defeats_cap =
            cx.run.has_cost_cap && record.may_cost_unseen() && !cx.scenario.is_free(record.request.target());
        let (severity, fix) = match defeats_cap {
                true => (Severity::Inconclusive, "The cap on cost cannot be kept. Cap the requests instead, or name the endpoint in the scenario's `free_options`."),
                false => (Severity::Warn, "If it costs money, that is missing from the totals."),
            };
            Finding::new(Check::Unmetered, severity, message, fix).about([index])
    });
    let (unknown, lookups): (Vec<_>, Vec<_>) =
        unmetered.partition(|finding| finding.severity > Severity::Warn);
    let disputed = records().filter_map(|(index, record)| {
        let (theirs, ours) = (record.bill.disputed_total?, record.bill.usage()?.total_tokens());
        let message = format!(
            "the provider's total for {} is {theirs} tokens, but its counts add up to {ours}",
            record.label()
        );
        Some(warn(Check::DisputedTotal, message, "Compare with the provider's invoice.").about([index]))
    });
    missing.chain([unknown, lookups, disputed.collect()].into_iter().flat_map(Finding::once)).collect()
}
