//! Finds requests that race for a cache entry. An entry can be read only once the reply that writes it has begun,
//! so requests that start together all pay to write it.
//!
//! Requests can meet in a replay only while a reply is slow. Where the recorded agent waited for each reply, such a
//! one shows whether it still waits.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use crate::cost::cache::{self, prefix_digests};
use crate::ledger::{Ledger, Record, RecordKind, Request};
use crate::util::Digest;

/// A quicker reply does not show whether the agent waited for it.
pub(crate) const TELLING_TIME: Duration = Duration::from_millis(200);

/// In a replay, a request races only within this share of the time that the writer's reply took to begin. Requests that
/// start at intervals then race no more often on a busy machine than they did in the recording.
const RACING_SHARE: f64 = 0.8;

/// The part that a replayed request has in the cache entries which conversations share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contest {
    None,
    /// It writes one.
    Writes,
    /// It writes one at the same time as more others than in the recording.
    NewRace,
}

/// An automatic cache has no marks. Its entries are taken to end this far apart, which is below any model's minimum.
const STEP_BYTES: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Races {
    /// The record that is writing each entry. It is `None` once the entry can be read.
    writers: HashMap<Digest, Option<usize>>,
    /// The recorded exchanges that may come to race.
    watched: Option<HashMap<usize, Place>>,
    groups: HashMap<Entry, Group>,
}

/// The longest entry that a recorded exchange shares with another conversation, and how many had it before.
#[derive(Clone, Copy, Debug)]
struct Place {
    entry: Entry,
    rank: usize,
    /// How many of those that share it raced in the recording.
    racers: usize,
}

/// The requests of a replay whose places are at one entry.
///
/// The cache is simulated in the recording's order. So however many of them race, it is the first of that order
/// that are marked, and the same number of workers costs the same whichever requests they start with.
#[derive(Debug, Default)]
struct Group {
    records_by_rank: HashMap<usize, Vec<usize>>,
    racing_ranks: HashSet<usize>,
}

/// A start of a prompt that a provider may keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Entry {
    prefix: Digest,
    bytes: usize,
}

/// Returns whether an automatic cache may keep a start of the request's prompt.
fn is_cached_unasked(request: &Request) -> bool {
    let is_on = request.cache.as_ref().is_some_and(|cache| cache.automatic && !cache.opted_out);
    is_on && request.breakpoints().is_empty() && request.text_bytes() >= STEP_BYTES as u64
}

/// Returns a request's entries, from the shortest on, without those that its conversation had already.
fn new_entries(records: &[Record], index: usize) -> Vec<Entry> {
    let Record { request, parent, .. } = &records[index];
    let (is_unasked, mut entries, mut bytes) = (is_cached_unasked(request), Vec::new(), 0);
    if !is_unasked && request.breakpoints().is_empty() {
        return entries;
    }
    let known = parent.map_or(0, |parent| records[parent].request.prompt.len());
    for (at, (block, mut prefix)) in request.prompt.iter().zip(prefix_digests(request)).enumerate() {
        let (start, text) = (bytes, block.text().as_bytes());
        bytes += text.len();
        if at < known {
            continue;
        }
        if is_unasked {
            for (step, end) in text.chunks(STEP_BYTES).zip((start + STEP_BYTES..).step_by(STEP_BYTES)) {
                prefix = prefix.then(Digest::quick(step));
                entries.extend((bytes >= STEP_BYTES).then_some(Entry { prefix, bytes: end.min(bytes) }));
            }
        } else if request.breakpoints().iter().any(|point| point.blocks == at + 1) {
            entries.push(Entry { prefix: prefix.then(block.digest()), bytes });
        }
    }
    entries
}

impl Races {
    /// Notes a request on its way to a provider.
    pub(super) fn send(&mut self, records: &mut [Record], index: usize) {
        self.enter(records, index, |_| true).1.into_iter().for_each(|racer| records[racer].raced = true);
    }

    /// Notes a request that a recorded exchange will answer.
    pub(super) fn replay(&mut self, records: &mut [Record], index: usize, recorded: &[Record]) -> Contest {
        self.watched.get_or_insert_with(|| watched(recorded));
        let Some(place) = self.place_of(&records[index]) else { return Contest::None };
        let group = self.groups.entry(place.entry).or_default();
        group.records_by_rank.entry(place.rank).or_default().push(index);
        records[index].raced |= place.rank < group.racing_ranks.len();
        let now = records[index].started;
        let is_writing = |writer: &Record| {
            let times =
                writer.fit.exchange().map(|exchange| recorded[exchange].reply_times(writer.request.stream));
            times.is_none_or(|times| now <= writer.started + times.first_byte.mul_f64(RACING_SHARE))
        };
        let (read, racers) = self.enter(records, index, is_writing);
        for racer in racers {
            let Some(Place { entry, rank, .. }) = self.place_of(&records[racer]) else {
                records[racer].raced = true;
                continue;
            };
            let group = self.groups.entry(entry).or_default();
            group.racing_ranks.insert(rank);
            let next = group.records_by_rank.get(&(group.racing_ranks.len() - 1));
            next.into_iter().flatten().for_each(|&record| records[record].raced = true);
        }
        match read.filter(|&read| read < place.entry.bytes) {
            None => Contest::None,
            Some(_) if self.groups[&place.entry].racing_ranks.len() > place.racers => Contest::NewRace,
            Some(_) => Contest::Writes,
        }
    }

    /// Notes that a request's reply has begun, so that its entries can now be read.
    pub(super) fn leave(&mut self, records: &[Record], index: usize) {
        self.writers.extend(new_entries(records, index).into_iter().map(|entry| (entry.prefix, None)));
    }

    /// Notes a request's entries. Returns how many bytes it reads first, if it writes an entry. If it races, the
    /// set holds it and its rivals. `is_writing` says whether a request whose reply has not begun is still one.
    fn enter(
        &mut self,
        records: &[Record],
        index: usize,
        is_writing: impl Fn(&Record) -> bool,
    ) -> (Option<usize>, BTreeSet<usize>) {
        let (mut read, mut writes, mut racers) = (0, false, BTreeSet::new());
        for Entry { prefix, bytes } in new_entries(records, index) {
            match *self.writers.entry(prefix).or_insert(Some(index)) {
                Some(writer) if writer == index || is_writing(&records[writer]) => {
                    if writer != index {
                        racers.extend([writer, index]);
                    }
                    writes = true;
                }
                _ => read = bytes,
            }
        }
        (writes.then_some(read), racers)
    }

    fn place_of(&self, record: &Record) -> Option<Place> {
        self.watched.as_ref()?.get(&record.fit.exchange()?).copied()
    }
}

/// Returns the exchanges that share an entry with another conversation, where the first of them was sent alone.
fn watched(recorded: &[Record]) -> HashMap<usize, Place> {
    if !recorded.iter().any(|exchange| exchange.was_alone) {
        return HashMap::new();
    }
    let provider_caches = recorded.iter().any(cache::is_used_by);
    let mut owners: HashMap<Entry, Vec<usize>> = HashMap::new();
    for (index, exchange) in recorded.iter().enumerate() {
        if provider_caches || !exchange.request.breakpoints().is_empty() {
            new_entries(recorded, index)
                .into_iter()
                .for_each(|entry| owners.entry(entry).or_default().push(index));
        }
    }
    // Any other work between racing requests ends sooner in a replay, and would bring them together.
    let is_timed = |owners: &Vec<usize>| {
        let mut between = owners[0]..owners[owners.len() - 1];
        let is_other =
            |index: usize| recorded[index].parent.is_none() && owners.binary_search(&index).is_err();
        recorded[owners[0]].was_alone && !(recorded[owners[0]].raced && between.any(is_other))
    };
    let mut shared =
        Vec::from_iter(owners.into_iter().filter(|(_, owners)| owners.len() > 1 && is_timed(owners)));
    shared.sort_unstable_by_key(|(entry, _)| Reverse((entry.bytes, entry.prefix)));
    let mut places = HashMap::new();
    for (entry, mut owners) in shared {
        owners.retain(|owner| !places.contains_key(owner));
        let racers = owners.iter().filter(|&&owner| recorded[owner].raced).count();
        places.extend(owners.into_iter().zip((0..).map(|rank| Place { entry, rank, racers })));
    }
    places
}

/// Returns the requests that may be cached and took a while, with no other in flight meanwhile but rivals.
pub(super) fn sent_alone(run: &Ledger) -> HashSet<usize> {
    let requests =
        Vec::from_iter(run.records.iter().enumerate().filter(|(_, record)| record.kind == RecordKind::Llm));
    let (mut alone, mut busy_until) = (HashSet::new(), Duration::ZERO);
    for (position, &(index, record)) in requests.iter().enumerate() {
        let is_clear = record.started >= busy_until
            && requests
                .get(position + 1)
                .is_none_or(|(_, next)| next.started + Record::OVERLAP >= record.ended);
        if (is_clear || record.raced)
            && record.ended >= record.started + TELLING_TIME
            && (!record.request.breakpoints().is_empty() || is_cached_unasked(&record.request))
        {
            alone.insert(index);
        }
        busy_until = busy_until.max(record.ended.saturating_sub(Record::OVERLAP));
    }
    alone
}
