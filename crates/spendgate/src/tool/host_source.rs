//! Decides what answers a request to a replayed host.

use spendgate_core::budget::HostGuard;
use spendgate_core::ledger::is_read;
use spendgate_core::replay::Masker;
use spendgate_core::{Ledger, Record, Request, Source};
use spendgate_wire::host::HostAnswer;

use crate::session::{Attempt, Plan};

pub(super) enum HostSource {
    Host,
    Recorded(Box<Record>),
    /// A replay has no answer to it.
    Missing,
    /// It may be a write, which a live sweep would repeat, and no recording answers it.
    Withheld,
}

pub(super) fn source_of(attempt: &Attempt, has_dummy_key: bool) -> HostSource {
    let (plan, state) = (attempt.session.plan(), attempt.session.state());
    let (ledger, record) = (state.builder.ledger(), state.builder.record(attempt.index));
    let own = plan.replies.recording().zip(record.fit.exchange());
    let own = own.map(|(recording, index)| &recording.exchanges()[index]);
    let (reads, is_in_a_sweep) = (is_read(record.request.target()), plan.host_guard != HostGuard::Off);
    let recorded = if has_dummy_key && own.is_some() {
        own
    } else if !attempt.is_live() {
        if plan.is_live && reads && follows_a_real_write(ledger, record) {
            return HostSource::Host;
        }
        // Which test logs in or fills a cache depends on their order, and on which of them run.
        own.or_else(|| in_any_case(plan, |other| other.digest() == record.request.digest()))
    } else if is_in_a_sweep && !reads {
        let masker = Masker::new(plan.masks.clone());
        let masked = |request: &Request| request.prompt.last().map(|call| masker.text(call));
        let asked = masked(&record.request);
        in_any_case(plan, |other| other.digest() == record.request.digest()).or_else(|| {
            in_any_case(plan, |other| other.target() == record.request.target() && masked(other) == asked)
        })
    } else {
        return HostSource::Host;
    };
    match recorded {
        Some(recorded) if HostAnswer::of(recorded).is_some_and(|answer| answer.is_download()) => {
            HostSource::Host
        }
        Some(recorded) => HostSource::Recorded(Box::new(recorded.clone())),
        None if attempt.is_live() => HostSource::Withheld,
        None => HostSource::Missing,
    }
}

fn in_any_case(plan: &Plan, fits: impl Fn(&Request) -> bool) -> Option<&Record> {
    let mut exchanges = plan.all_recordings.iter().flat_map(|recording| recording.exchanges());
    exchanges.find(|exchange| exchange.request.is_http() && fits(&exchange.request))
}

/// Whether this run has changed what the host would answer.
fn follows_a_real_write(ledger: &Ledger, record: &Record) -> bool {
    ledger.records.iter().any(|other| {
        other.request.is_http()
            && other.source == Source::Live
            && other.upstream == record.upstream
            && !is_read(other.request.target())
    })
}
