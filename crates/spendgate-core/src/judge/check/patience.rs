//! An agent that now waits less long than the provider took. It would pay for replies that it never reads.

use std::sync::Arc;
use std::time::Duration;

use super::ReplayContext;
use super::stale::stale;
use crate::budget::{Finding, Run};
use crate::ledger::{FailureKind, Record, RecordKind, Request, Source};

/// A second copy that follows sooner than this was sent whatever the provider did.
const AT_ONCE: Duration = Duration::from_millis(100);
/// No more call sites than this are remembered, which keeps the time linear.
const MAX_KNOWN: usize = 32;

/// How long the agent was seen to wait at a call site.
pub(crate) struct Patience {
    request: Arc<Request>,
    waited: Duration,
    /// It was still waiting for the reply to begin.
    for_first_byte: bool,
}

impl Patience {
    /// Collects the waits that ran out in a run's cases. Each comes with whether it failed.
    pub(crate) fn shown_by<'a>(cases: impl Iterator<Item = (&'a Run, bool)>) -> Vec<Self> {
        let all = cases.flat_map(|(run, has_failed)| ran_out(run, has_failed));
        all.map(|(_, patience)| patience).take(MAX_KNOWN).collect()
    }

    fn is_outlasted_by(&self, exchange: &Record) -> bool {
        let times = exchange.reply_times(self.request.stream);
        self.waited < if self.for_first_byte { times.first_byte } else { times.end }
    }
}

fn answered_by<'a>(run: &'a Run, record: &Record) -> Option<&'a Record> {
    let is_replayed = record.kind == RecordKind::Llm && record.source == Source::Replay;
    let exchange = &run.recording.as_ref()?.exchanges()[record.fit.exchange()?];
    (is_replayed && exchange.is_good() && !record.failed_with(FailureKind::Refused)).then_some(exchange)
}

/// Returns the requests whose slow replies the agent did not wait for. One that it only left behind at its end is no
/// such request, so it must have asked again or failed.
fn ran_out(run: &Run, has_failed: bool) -> Vec<(usize, Patience)> {
    let records = &run.ledger.records;
    if run.had_fault() || run.recording.is_none() {
        return Vec::new();
    }
    let of_attempt = |index: usize, next: Option<&Record>| {
        let record = &records[index];
        answered_by(run, record)?;
        let retry = next.filter(|next| next.retry).map(|next| next.started);
        let second_copy = retry.filter(|sent| (record.started + AT_ONCE..record.ended).contains(sent));
        let was_left = record.failed_with(FailureKind::Cancelled) && (retry.is_some() || has_failed);
        let moment = second_copy.or(was_left.then_some(record.ended))?;
        let for_first_byte =
            !(record.started + Duration::from_nanos(1)..=moment).contains(&record.first_byte);
        let waited = moment.saturating_sub(record.started);
        record
            .was_slowed
            .then(|| (index, Patience { request: record.request.clone(), waited, for_first_byte }))
    };
    let mut found = Vec::new();
    for attempts in run.ledger.calls() {
        for (position, &index) in attempts.iter().enumerate() {
            found.extend(of_attempt(index, attempts.get(position + 1).map(|&next| &records[next])));
        }
    }
    found
}

pub(super) fn timeouts(cx: &ReplayContext<'_>) -> Vec<Finding> {
    if !cx.mode.must_follow_recording() {
        return Vec::new();
    }
    let finding = |index: usize, what: String| {
        let label = cx.run.ledger.records[index].label();
        let mut finding =
            stale(cx, format!("{label} {what}, so it would pay for replies that it never reads"));
        finding.fix.insert_str(0, "Wait at least as long as the provider takes. ");
        finding.about([index])
    };
    let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
    let left = ran_out(cx.run, cx.gave_up).into_iter().map(|(index, patience)| {
        let waited = seconds(patience.waited);
        finding(index, format!("waited only {waited}, which is less than the slowest recorded reply took"))
    });
    let too_slow = cx.run.ledger.records.iter().enumerate().filter_map(|(index, record)| {
        let (request, exchange) = (&record.request, answered_by(cx.run, record)?);
        let times = exchange.reply_times(request.stream);
        // The provider kept the recorded timeout, however the client rounds or applies it.
        let declared =
            request.timeout_ms.filter(|&new| exchange.request.timeout_ms.is_none_or(|old| new < old));
        if let Some(timeout) =
            declared.map(Duration::from_millis).filter(|&timeout| timeout < times.first_byte)
        {
            let (timeout, took) = (seconds(timeout), seconds(times.first_byte));
            return Some(finding(
                index,
                format!("has a timeout of {timeout}, and its recorded reply took {took}"),
            ));
        }
        let applies =
            |shown: &&Patience| shown.is_outlasted_by(exchange) && shown.request.has_site_of(request);
        let (waited, took) = (seconds(cx.patience.iter().find(applies)?.waited), seconds(times.end));
        let what = format!(
            "comes from a call site that now waits only {waited}, and its recorded reply took {took}"
        );
        (record.is_good() && !record.retry).then(|| finding(index, what))
    });
    Finding::once(left.chain(too_slow))
}
