//! Pairs the cases of a finished run with stored ones: by their requests first, and by their names second.
//!
//! While a run goes on, only a case's first request is known. Here all of them are, so this has the last word.

use std::collections::{HashMap, HashSet, VecDeque};

use super::matching::masked_digest;
use super::{CaseMatch, CaseMatcher, Mask, Masker, family, has_same_question, is_shared, last_part};
use crate::ledger::{BlockKind, Ledger, OUTSIDE, Record, RecordKind};
use crate::util::Digest;

pub(crate) struct RunCase<'a> {
    pub(crate) name: &'a str,
    pub(crate) ledger: &'a Ledger,
    /// The stored case whose replies it was given.
    pub(crate) served: Option<&'a str>,
}

/// For each case of the run, the stored case that it is. `stored` is sorted by name. `did_not_run` says whether a
/// name is that of a test which exists and was not run, and which therefore keeps its recording. With
/// `goes_by_likeness`, the stored cases that are left are known to be gone, so a similar question is enough.
pub(crate) fn pair_cases(
    cases: &[RunCase<'_>],
    stored: &[(&str, &Ledger)],
    masks: &[Mask],
    did_not_run: &dyn Fn(&str) -> bool,
    goes_by_likeness: bool,
) -> Vec<Option<CaseMatch>> {
    let mut pairs = Pairs {
        cases,
        stored,
        positions: stored.iter().enumerate().map(|(position, (name, _))| (*name, position)).collect(),
        partners: vec![None; cases.len()],
        is_taken: vec![false; stored.len()],
    };
    pairs.by_own_name(|case, position| {
        case.name == OUTSIDE || has_same_requests(case.ledger, stored[position].1)
    });

    let families =
        HashSet::<String>::from_iter(pairs.open_cases().into_iter().map(|case| family(cases[case].name)));
    for (position, (name, _)) in stored.iter().enumerate() {
        let may_have_shifted = families.contains(&family(name));
        pairs.is_taken[position] |=
            *name == OUTSIDE || (!families.is_empty() && did_not_run(name) && !may_have_shifted);
    }
    if !families.is_empty() && pairs.is_taken.contains(&false) {
        pairs.by_requests(masks, goes_by_likeness);
    }
    let by_requests = pairs.partners.clone();
    pairs.by_own_name(|_, _| true);

    let partners = cases.iter().zip(&pairs.partners).zip(by_requests);
    partners
        .map(|((case, partner), by_requests)| {
            Some(CaseMatch::new(case.name, stored[(*partner)?].0, by_requests.is_none()))
        })
        .collect()
}

fn requests(ledger: &Ledger) -> impl Iterator<Item = &Record> {
    ledger.records.iter().filter(|record| !record.retry)
}

fn unordered(digests: impl Iterator<Item = Digest>) -> Digest {
    let mut digests = Vec::from_iter(digests.map(Digest::bytes));
    digests.sort_unstable();
    Digest::of(digests)
}

fn has_same_requests(a: &Ledger, b: &Ledger) -> bool {
    let [a, b] = [a, b].map(|ledger| unordered(requests(ledger).map(|record| record.request.digest())));
    a == b
}

/// What may tie a case to its stored self.
struct Traits {
    is_shared: bool,
    /// All of its requests, after masks.
    requests: Digest,
    /// Each distinct message of a user's in them.
    questions: Vec<Digest>,
    replies: Digest,
    last_part: Digest,
    /// The name that it is stored under, or that of the stored case that served it.
    served: Digest,
}

impl Traits {
    fn of(name: &str, ledger: &Ledger, served: &str, masker: &mut Masker) -> Self {
        let mut seen = HashSet::new();
        let messages = ledger
            .model_requests()
            .flat_map(|record| record.request.newest_turn())
            .filter(|block| block.kind() == BlockKind::User);
        let questions =
            messages.map(|block| masker.digest(block)).filter(|digest| seen.insert(*digest)).collect();
        Self {
            is_shared: is_shared(name),
            requests: unordered(requests(ledger).map(|record| masked_digest(&record.request, masker))),
            questions,
            replies: unordered(
                ledger.model_requests().flat_map(|record| &record.reply.blocks).map(|block| block.digest()),
            ),
            last_part: Digest::quick(last_part(name)),
            served: Digest::quick(served),
        }
    }

    fn all_questions(&self) -> Option<Digest> {
        (!self.questions.is_empty()).then(|| unordered(self.questions.iter().copied()))
    }
}

/// Among cases that ask alike, what tells them apart, from the surest.
const TIE_BREAKS: [fn(&Traits) -> Digest; 5] = [
    |case| case.served.then(case.replies),
    |case| case.replies,
    |case| case.served,
    |case| case.last_part,
    |_| Digest::default(),
];

struct Pairs<'a> {
    cases: &'a [RunCase<'a>],
    stored: &'a [(&'a str, &'a Ledger)],
    positions: HashMap<&'a str, usize>,
    partners: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Pairs<'_> {
    fn open_cases(&self) -> Vec<usize> {
        (0..self.cases.len())
            .filter(|&case| self.partners[case].is_none() && self.cases[case].name != OUTSIDE)
            .collect()
    }

    fn pair(&mut self, case: usize, stored: usize) {
        if self.partners[case].is_none() && !self.is_taken[stored] {
            self.partners[case] = Some(stored);
            self.is_taken[stored] = true;
        }
    }

    fn by_own_name(&mut self, fits: impl Fn(&RunCase<'_>, usize) -> bool) {
        for (index, case) in self.cases.iter().enumerate() {
            if let Some(&position) = self.positions.get(case.name)
                && self.partners[index].is_none()
                && fits(case, position)
            {
                self.pair(index, position);
            }
        }
    }

    fn by_requests(&mut self, masks: &[Mask], goes_by_likeness: bool) {
        let mut masker = Masker::new(masks.to_vec());
        let mut matcher =
            CaseMatcher::of(self.stored.iter().map(|(name, ledger)| (*name, &ledger.records[..])), masks);
        let stored = Vec::from_iter(
            self.stored.iter().map(|(name, ledger)| Traits::of(name, ledger, name, &mut masker)),
        );
        let open = Vec::from_iter(self.open_cases().into_iter().map(|index| {
            let case = &self.cases[index];
            (index, Traits::of(case.name, case.ledger, case.served.unwrap_or(case.name), &mut masker))
        }));

        // A question that only one stored case asks identifies that case.
        let mut askers = HashMap::<Digest, Option<usize>>::new();
        for (position, traits) in stored.iter().enumerate() {
            for question in &traits.questions {
                askers.entry(*question).and_modify(|only| *only = None).or_insert(Some(position));
            }
        }
        let identified = |traits: &Traits| {
            let positions = traits.questions.iter().filter_map(|question| *askers.get(question)?);
            Vec::from_iter(positions.filter(|&position| stored[position].is_shared == traits.is_shared))
        };

        self.by_key(&open, &stored, |traits| Some(traits.requests));
        let asked_for = HashSet::<usize>::from_iter(open.iter().flat_map(|(_, traits)| identified(traits)));
        for (case, traits) in &open {
            let name = self.cases[*case].name;
            let Some(&own) = self.positions.get(name) else { continue };
            let identified = identified(traits);
            let name_decides =
                identified.is_empty() && !asked_for.contains(&own) && !matcher.is_positional(name);
            if identified.contains(&own) || name_decides {
                self.pair(*case, own);
            }
        }

        for (case, traits) in &open {
            identified(traits).into_iter().for_each(|position| self.pair(*case, position));
        }
        self.by_key(&open, &stored, Traits::all_questions);
        self.by_first_request(&mut matcher, &mut masker, goes_by_likeness);
    }

    /// Pairs the cases that have one key.
    fn by_key(
        &mut self,
        open: &[(usize, Traits)],
        stored: &[Traits],
        key: impl Fn(&Traits) -> Option<Digest>,
    ) {
        for tie_break in TIE_BREAKS {
            let full_key = |traits: &Traits| Some((traits.is_shared, key(traits)?, tie_break(traits)));
            let mut waiting = HashMap::<_, VecDeque<usize>>::new();
            for (position, traits) in
                stored.iter().enumerate().filter(|(position, _)| !self.is_taken[*position])
            {
                waiting.entry(full_key(traits)).or_default().push_back(position);
            }
            waiting.remove(&None);
            for (case, traits) in open {
                if self.partners[*case].is_none()
                    && let Some(position) = waiting.get_mut(&full_key(traits)).and_then(VecDeque::pop_front)
                {
                    self.pair(*case, position);
                }
            }
        }
    }

    fn by_first_request(&mut self, matcher: &mut CaseMatcher, masker: &mut Masker, goes_by_likeness: bool) {
        let taken = self.stored.iter().zip(&self.is_taken).filter(|(_, is_taken)| **is_taken);
        taken.for_each(|((name, _), _)| matcher.take(name));
        let open = self.open_cases();
        let open_names = HashSet::<&str>::from_iter(open.iter().map(|&case| self.cases[case].name));
        for case in open {
            let RunCase { name, ledger, .. } = self.cases[case];
            let Some(first) = ledger.of_kind(RecordKind::Llm).next() else { continue };
            if let Some(found) = matcher.recognise(name, &first.request, &|name| open_names.contains(name))
                && !found.is_by_name_only
            {
                let position = self.positions[&*found.stored];
                let is_asked = |old: &Record| has_same_question(&first.request, &old.request, masker);
                if goes_by_likeness
                    || found.stored == name
                    || self.stored[position].1.openings().any(is_asked)
                {
                    self.pair(case, position);
                }
            }
        }
    }
}
