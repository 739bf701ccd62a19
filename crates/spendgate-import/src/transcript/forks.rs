//! A fork copies its parent's history, usage included. This decides which file made each call.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use rayon::slice::ParallelSliceMut;
use spendgate_core::Usage;

use super::Transcript;
use super::call::{Call, gained};

pub(super) fn mark_copies(transcripts: &mut [Transcript]) {
    mark_inherited_counters(transcripts);

    let mut holders: Vec<(u128, [u32; 3])> = Vec::new();
    for (file, transcript) in (0..).zip(&*transcripts) {
        for (thread, calls) in (0..).zip(transcript.threads.iter().map(|thread| &thread.calls)) {
            holders.extend((0..).zip(calls).filter_map(|(at, call)| Some((call.key?, [file, thread, at]))));
        }
    }
    holders.par_sort_unstable();
    for same in holders.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() > 1) {
        let places = || same.iter().map(|(_, place)| place.map(|index| index as usize));
        let maker = places().min_by_key(|&[file, thread, at]| {
            let (transcript, call) = (&transcripts[file], &transcripts[file].threads[thread].calls[at]);
            // What the files say of each other decides. The clock only breaks a tie.
            let is_fork = transcript.forked_from.is_some() || transcript.spawned_by.is_some();
            let times = [call.at, transcript.opened_at].map(|time| time.unwrap_or(Timestamp::MAX));
            (call.is_copy, Reverse(call.usage.total_tokens()), is_fork, times)
        });
        for [file, thread, at] in places().filter(|&place| Some(place) != maker) {
            let call = &mut transcripts[file].threads[thread].calls[at];
            (call.is_copy, call.made_in) = (true, maker.map(|[file, ..]| file as u32));
        }
    }
}

/// Marks the calls that a fork took over from its parent. Running totals have no ids, so a fork's are matched with
/// its parent's by value.
fn mark_inherited_counters(transcripts: &mut [Transcript]) {
    let by_id: HashMap<String, usize> =
        transcripts.iter().enumerate().map(|(at, transcript)| (transcript.id.clone(), at)).collect();
    for at in 0..transcripts.len() {
        let Some(parent_id) = transcripts[at].forked_from.clone() else { continue };
        if transcripts[at].calls().all(|call| call.counter().is_none() || call.is_copy) {
            continue;
        }
        let Some(&parent) = by_id.get(&parent_id).filter(|&&parent| parent != at) else {
            let note =
                format!("it is a fork of {parent_id}, and may include that thread's history; read both");
            transcripts[at].notes.push(note);
            continue;
        };
        let totals: Vec<Usage> =
            transcripts[parent].calls().filter_map(|call| Some(call.counter()?.total)).collect();
        let pair = |usage: &Usage| (usage.input_tokens, usage.output_tokens);
        let known: HashSet<_> = totals.iter().map(pair).collect();
        for call in transcripts[at].threads.iter_mut().flat_map(|thread| &mut thread.calls) {
            let Some(counter) = call.counter() else { break };
            if known.contains(&pair(&counter.total)) {
                (call.is_copy, call.made_in) = (true, Some(parent as u32));
                continue;
            }
            let is_below = |total: &&Usage| total.total_tokens() < counter.total.total_tokens();
            if counter.start_unknown
                && let Some(start) = totals.iter().rfind(is_below)
            {
                call.usage = gained(counter.total, *start);
            }
            break;
        }
    }
}

impl Transcript {
    pub(super) fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.threads.iter().flat_map(|thread| &thread.calls)
    }
}
