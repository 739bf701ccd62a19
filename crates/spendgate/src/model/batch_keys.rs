//! The keys of a batch's requests, such as OpenAI's `custom_id`s. The exchange that carries a batch is recorded with
//! one on each line. They cost nothing and may be new on every run, so a replay knows a batch by its requests.

use std::collections::{HashMap, HashSet};

use spendgate_core::{Fit, Request};
use spendgate_wire::batch::Item;

use crate::Session;
use crate::session::Attempt;

fn keys(carrier: &Request) -> impl Iterator<Item = &str> {
    carrier.prompt.last().into_iter().flat_map(|block| block.text().lines())
}

fn differ_only_in_keys(a: &Request, b: &Request) -> bool {
    a.callee == b.callee && keys(a).count() == keys(b).count()
}

/// Returns the carrier with the keys of the next recorded batch of its size, unless a recorded one has its own.
pub(super) fn as_recorded(case: &Session, own: &Request) -> Request {
    let exchanges = case.plan().replies.recording().map_or(&[][..], |it| it.exchanges());
    let is_alike = |other: &&Request| differ_only_in_keys(own, other);
    let mut recorded = exchanges.iter().map(|exchange| &*exchange.request).filter(is_alike);
    if recorded.clone().any(|other| keys(other).eq(keys(own))) {
        return own.clone();
    }
    let earlier =
        case.state().builder.ledger().records.iter().map(|it| &*it.request).filter(is_alike).count();
    recorded.nth(earlier).unwrap_or(own).clone()
}

/// Ties a carrier to the recorded batch that has most of its requests. Returns the key that this run has in the place
/// of each recorded one, where those differ.
pub(super) fn follow_requests(
    carrier: &Attempt,
    attempts: &[Attempt],
    items: &[Item],
) -> HashMap<String, String> {
    let (fit, asked) = carrier.read(|record, _| (record.fit.clone(), record.request.clone()));
    let (Some(recording), Fit::Same(by_keys)) = (carrier.session.plan().replies.recording(), fit) else {
        return HashMap::new();
    };
    let exchanges = recording.exchanges();
    let chosen =
        Vec::from_iter(attempts.iter().map(|attempt| attempt.read(|record, _| record.fit.exchange())));
    // A batch is recorded just before its requests, which are in the order of its keys.
    let positions = |batch: usize| {
        chosen
            .iter()
            .filter_map(move |chosen| (*chosen)?.checked_sub(batch + 1))
            .filter(|at| *at < items.len())
    };
    let alike = (0..exchanges.len()).filter(|&index| differ_only_in_keys(&asked, &exchanges[index].request));
    let best = alike.max_by_key(|&index| (positions(index).count(), index == by_keys)).unwrap_or(by_keys);
    let recorded = &exchanges[best].request;
    carrier.edit(|record| (record.fit, record.request) = (Fit::Same(best), recorded.clone()));

    let recorded = Vec::from_iter(keys(recorded));
    let is_each_found = HashSet::<_>::from_iter(positions(best)).len() == items.len();
    let order = if is_each_found { Vec::from_iter(positions(best)) } else { Vec::from_iter(0..items.len()) };
    let pairs = order.into_iter().zip(items).filter_map(|(at, item)| Some((*recorded.get(at)?, &item.key)));
    pairs.filter(|(old, new)| old != new).map(|(old, new)| (old.to_owned(), new.clone())).collect()
}
