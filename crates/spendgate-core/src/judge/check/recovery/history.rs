//! History that the undisturbed run still has, and that a run lost after a fault.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::analysis::Undisturbed;
use crate::analysis::quotes::{Finder, draws_on, words};
use crate::budget::{Check, Finding, Severity};
use crate::judge::check::CheckContext;
use crate::ledger::{Block, Ledger, Record, Request};
use crate::util::text;

/// Something that was said in the disturbed run, by either side.
struct Message<'a> {
    block: &'a Block,
    /// The index of the first record that has it.
    first: usize,
    /// The records that have it and were answered.
    holders: Vec<usize>,
}

fn messages(ledger: &Ledger) -> Vec<Message<'_>> {
    let (mut all, mut positions) = (Vec::new(), HashMap::new());
    for (index, record) in ledger.records.iter().enumerate().filter(|(_, record)| record.is_chat()) {
        let reply = record.reply.blocks.iter().filter(|_| record.is_good()).map(AsRef::as_ref);
        for block in record.request.messages().chain(reply.filter(|block| block.is_message())) {
            let position = *positions.entry(block.digest()).or_insert_with(|| {
                all.push(Message { block, first: index, holders: Vec::new() });
                all.len() - 1
            });
            all[position].holders.extend(record.is_good().then_some(index));
        }
    }
    all
}

/// For each record, the messages that its request carries, as they are or within a reply that stands for them.
fn carried(ledger: &Ledger, finder: &mut Finder) -> Vec<BTreeSet<usize>> {
    let mut all = Vec::<BTreeSet<usize>>::new();
    for (record, quoted) in ledger.records.iter().zip(ledger.quoted_replies()) {
        let mut own = if record.is_chat() { finder.in_request(&record.request) } else { BTreeSet::new() };
        let blocks = HashSet::<_>::from_iter(record.request.prompt.iter().map(|block| block.digest()));
        for author in quoted {
            // A reply that comes with its question is only the next turn, and no summary.
            let question = ledger.records[author].request.prompt.last();
            if question.is_some_and(|question| !blocks.contains(&question.digest())) {
                own.extend(&all[author]);
            }
        }
        all.push(own);
    }
    all
}

fn message_bytes(request: &Request) -> usize {
    request.messages().map(|block| block.text().len()).sum()
}

/// A request after the fault, and the one that the undisturbed run sends in its place.
struct Pair<'a> {
    ledger: &'a Ledger,
    index: usize,
    own: &'a Record,
    usual: &'a Record,
}

impl Pair<'_> {
    /// Whether it goes on from a conversation that had this message.
    fn continues_one_with(&self, message: &Message<'_>) -> bool {
        let records = &self.ledger.records;
        let begins_alike = |holder: &usize| {
            let earlier = &records[*holder].request;
            earlier.has_role_of(&self.own.request) && self.own.request.messages().any(|it| earlier.has(it))
        };
        let mut ancestors = std::iter::successors(self.own.parent, |&parent| records[parent].parent);
        match self.own.parent {
            Some(_) => ancestors.any(|ancestor| message.holders.contains(&ancestor)),
            None => message.holders.iter().take_while(|holder| **holder < self.index).any(begins_alike),
        }
    }

    /// Whether messages that the fault added may have pushed older ones out of a window.
    fn may_have_slid(&self) -> bool {
        self.own.request.messages().any(|block| !self.usual.request.has(block))
            && 2 * message_bytes(&self.own.request) >= message_bytes(&self.usual.request)
    }

    /// Whether most of what it asks is missing, with no more than a word such as `None` in its place.
    fn has_a_hole(&self) -> bool {
        let vocabulary =
            |request: &Request| HashSet::<u64>::from_iter(request.messages().flat_map(|it| words(it.text())));
        2 * message_bytes(&self.own.request) < message_bytes(&self.usual.request)
            && vocabulary(&self.own.request).difference(&vocabulary(&self.usual.request)).count() <= 1
    }

    /// The messages that it should have, of those that it lacks. A step that was only skipped leaves none.
    fn needs<'m, 'b>(&self, lacking: &[&'m Message<'b>], keeps_any: bool) -> Vec<&'m Message<'b>> {
        let was_answered =
            |message: &&Message<'_>| message.holders.first().is_some_and(|it| *it < self.index);
        let is_drawn_on = |message: &&Message<'_>| {
            self.own.request.messages().any(|block| draws_on(block.text(), message.block.text()))
        };
        if !keeps_any
            && (lacking.iter().any(was_answered) || self.has_a_hole())
            && !lacking.iter().any(is_drawn_on)
        {
            return lacking.to_vec();
        }
        let may_have_slid = self.may_have_slid();
        let belongs = |message: &&Message<'_>| match self.usual.request.has(message.block) {
            true => !may_have_slid,
            false => self.continues_one_with(message),
        };
        lacking.iter().copied().filter(was_answered).filter(belongs).collect()
    }
}

/// The first request that lacks history, and what it lacks.
fn first_loss<'a>(ledger: &'a Ledger, undisturbed: &Undisturbed<'_>) -> Option<(usize, Vec<&'a Block>)> {
    let differing = undisturbed.after_the_fault().filter_map(|(index, own)| {
        let position = undisturbed.position_of(index)?;
        let usual = &undisturbed.ledger.records[position];
        (own.request.digest() != usual.request.digest())
            .then_some((position, Pair { ledger, index, own, usual }))
    });
    let mut differing = differing.peekable();
    differing.peek()?;

    let messages = messages(ledger);
    let mut finder = Finder::of_messages(messages.iter().map(|message| message.block));
    let [own, usual] = [ledger, undisturbed.ledger].map(|ledger| carried(ledger, &mut finder));
    let left_no_mark = undisturbed.left_no_mark();
    differing.find_map(|(position, pair)| {
        let earlier = usual[position].iter().filter(|&&number| messages[number].first < pair.index);
        let (kept, lacking): (Vec<usize>, Vec<usize>) = earlier.partition(|it| own[pair.index].contains(it));
        let lacking = Vec::from_iter(lacking.iter().map(|&number| &messages[number]));
        let mut lost = Vec::from_iter(pair.needs(&lacking, !kept.is_empty()).iter().map(|it| it.block));
        // Here a summary is no excuse, since the undisturbed run gets by without one.
        if left_no_mark && lost.is_empty() {
            let present = finder.in_request(&pair.own.request);
            let missing = messages.iter().enumerate().filter(|(number, message)| {
                message.first < pair.index
                    && !present.contains(number)
                    && pair.usual.request.has(message.block)
            });
            lost.extend(missing.map(|(_, message)| message.block));
        }
        (!lost.is_empty()).then_some((pair.index, lost))
    })
}

pub(crate) fn lost(cx: &CheckContext<'_>) -> Vec<Finding> {
    let undisturbed = cx.after_faults().filter(|undisturbed| !undisturbed.calls_for_less_history());
    let Some((index, lost)) = undisturbed.and_then(|undisturbed| first_loss(&cx.run.ledger, undisturbed))
    else {
        return Vec::new();
    };
    let message = format!(
        "after the fault, {} lacks {} that the undisturbed run passes on, from \"{}\"",
        cx.run.ledger.records[index].label(),
        text::count(lost.len(), "earlier message"),
        cx.quote(lost[0].text()),
    );
    // Two live runs may differ by chance.
    let severity =
        if cx.run.claims_success() && !cx.mode.is_live() { Severity::Fail } else { Severity::Warn };
    let fix = "Keep the history until what replaces it has arrived whole, or give up.";
    vec![
        Finding::new(Check::HistoryLost, severity, message, fix)
            .measuring(lost.len() as f64, 0.0)
            .about([index]),
    ]
}
