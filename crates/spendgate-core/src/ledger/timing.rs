//! How long a provider took over a reply.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::{Ledger, Record, RecordKind, Source};

/// How long after its request a reply begins and ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplyTimes {
    pub first_byte: Duration,
    pub end: Duration,
}

impl ReplyTimes {
    pub(crate) fn max(self, other: Self) -> Self {
        Self { first_byte: self.first_byte.max(other.first_byte), end: self.end.max(other.end) }
    }
}

impl Record {
    /// Returns how long the provider would take to give this reply again, as a stream or not.
    pub(crate) fn reply_times(&self, is_stream: bool) -> ReplyTimes {
        let end = self.ended.saturating_sub(self.started);
        let measured = self.first_byte.saturating_sub(self.started);
        // Some captures do not say when a reply began.
        let is_known = is_stream == self.request.stream && !measured.is_zero();
        let usual = if is_stream { Duration::ZERO } else { end };
        ReplyTimes { first_byte: if is_known { measured.min(end) } else { usual }, end }
    }
}

impl Ledger {
    /// Gives each replayed request the durations of its exchange, and delays what waited for it by as much.
    pub(crate) fn take_durations_of(&mut self, exchanges: &[Record]) {
        let (mut ends, mut delay) = (BinaryHeap::new(), Duration::ZERO);
        let before = Vec::from_iter(self.records.iter().map(|record| (record.started, record.ended)));
        for record in &mut self.records {
            while let Some(&Reverse((ended, late_by))) = ends.peek()
                && ended <= record.started
            {
                delay = delay.max(late_by);
                ends.pop();
            }
            let ended = record.ended;
            let timed = match record.fit.exchange() {
                Some(exchange) if record.source == Source::Replay => &exchanges[exchange],
                _ => &*record,
            };
            let [first_byte, end] =
                [timed.first_byte, timed.ended].map(|at| at.saturating_sub(timed.started));
            record.started += delay;
            (record.first_byte, record.ended) = (record.started + first_byte, record.started + end);
            ends.push(Reverse((ended, record.ended.saturating_sub(ended))));
        }
        // A tool has waited for the requests that it made, and must still enclose them.
        for (index, &(_, ended)) in before.iter().enumerate() {
            if self.records[index].kind == RecordKind::Tool {
                let later = before.iter().zip(&self.records).skip(index);
                let inner = later.take_while(|((started, _), _)| *started < ended);
                let delayed = inner.map(|((started, _), now)| now.started + (ended - *started)).max();
                self.records[index].ended = self.records[index].ended.max(delayed.unwrap_or_default());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Fit;

    #[test]
    fn replayed_requests_that_followed_each_other_still_do_with_their_recorded_durations() {
        let record = |(started, ended)| Record {
            started: Duration::from_millis(started),
            ended: Duration::from_millis(ended),
            source: Source::Replay,
            fit: Fit::Same(0),
            ..Record::default()
        };
        let mut run = Ledger { records: [(0, 2), (1, 2), (5, 6)].map(record).into(), ..Ledger::default() };
        run.take_durations_of(&[record((100, 900))]);
        let times = run.records.iter().map(|record| (record.started.as_millis(), record.ended.as_millis()));
        assert_eq!(Vec::from_iter(times), [(0, 800), (1, 801), (804, 1604)]);
    }
}
