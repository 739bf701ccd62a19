//! Pairs the cases of a finished run with stored ones: by their requests first, and by their names second.
//!
//! While a run goes on, only a case's first request is known. Here all of them are, so this has the last word.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::matching::{has_same_setup, masked_digest};
use super::{
    CaseMatch, CaseMatcher, Mask, Masker, are_rows_of_one_table, family, has_same_question, is_a_row,
    is_shared, last_part,
};
use crate::ledger::{Block, BlockKind, Ledger, OUTSIDE, Record, Source};
use crate::util::Digest;

pub(crate) struct RunCase<'a> {
    pub(crate) name: &'a str,
    pub(crate) ledger: &'a Ledger,
    /// The stored case whose replies it was given.
    pub(crate) served: Option<&'a str>,
}

/// What is known of the tests beyond their requests.
pub(crate) struct KnownTests<'a> {
    /// Whether the run has a test of this name, whether or not that made a request.
    pub(crate) exists: &'a dyn Fn(&str) -> bool,
    /// Whether a test exists and was not run, and therefore keeps its recording.
    pub(crate) did_not_run: &'a dyn Fn(&str) -> bool,
    /// Whether a test is stored as making no call.
    pub(crate) made_no_call: &'a dyn Fn(&str) -> bool,
    /// The stored cases that are left are known to be gone, so a similar question is enough.
    pub(crate) have_all_run: bool,
}

impl Default for KnownTests<'_> {
    fn default() -> Self {
        Self { exists: &|_| false, did_not_run: &|_| false, made_no_call: &|_| false, have_all_run: false }
    }
}

/// For each case of the run, the stored case that it is. `stored` is sorted by name.
pub(crate) fn pair_cases(
    cases: &[RunCase<'_>],
    stored: &[(&str, &Ledger)],
    masks: &[Mask],
    tests: &KnownTests<'_>,
) -> Vec<Option<CaseMatch>> {
    let mut pairs = Pairs {
        cases,
        tests,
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
        let may_have_shifted = is_a_row(name) || families.contains(&family(name));
        pairs.is_taken[position] |=
            *name == OUTSIDE || (!families.is_empty() && (tests.did_not_run)(name) && !may_have_shifted);
    }
    if !families.is_empty() && pairs.is_taken.contains(&false) {
        pairs.by_requests(masks);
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

fn questions_in(record: &Record) -> impl Iterator<Item = &Arc<Block>> {
    record.request.newest_turn().filter(|block| block.kind() == BlockKind::User)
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
        let messages = ledger.model_requests().flat_map(questions_in);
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
    tests: &'a KnownTests<'a>,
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

    fn by_requests(&mut self, masks: &[Mask]) {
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
            let RunCase { name, ledger, .. } = self.cases[*case];
            // A test that made no call has risen from nothing, unless it has clearly taken over another's work.
            let was_silent = (self.tests.made_no_call)(name) && !is_a_row(name);
            for position in identified(traits) {
                if !was_silent || is_same_case(self.stored[position].1, ledger, &mut masker) {
                    self.pair(*case, position);
                }
            }
        }
        self.by_key(&open, &stored, Traits::all_questions);
        let is_common = |question: &Digest| askers.get(question) == Some(&None);
        self.by_first_request(&mut matcher, &mut masker, &is_common);
        self.by_first_step(&mut masker);
    }

    /// Several tests may put one question to different steps of an agent, and ask nothing else but what the model has
    /// written, which differs in each recording. The question and the step together still identify such a case.
    fn by_first_step(&mut self, masker: &mut Masker) {
        /// A question that more cases begin with is a greeting, which says nothing of them.
        const MAX_ASKERS: usize = 16;
        fn first<'l>(ledger: &'l Ledger, masker: &mut Masker) -> Option<(Digest, &'l Record)> {
            let record = ledger.openings().next()?;
            Some((questions_in(record).map(|block| masker.digest(block)).reduce(Digest::then)?, record))
        }
        let mut askers = HashMap::<Digest, Vec<(usize, &Record)>>::new();
        for (position, (_, ledger)) in self.stored.iter().enumerate() {
            if let Some((question, record)) = first(ledger, masker) {
                askers.entry(question).or_default().push((position, record));
            }
        }
        for case in self.open_cases() {
            let RunCase { name, ledger, .. } = self.cases[case];
            let Some((question, record)) = first(ledger, masker) else { continue };
            let rivals = askers.get(&question).filter(|all| all.len() <= MAX_ASKERS).into_iter().flatten();
            let at_its_step = rivals.filter(|(_, old)| has_same_setup(&old.request, &record.request, masker));
            let &[&(position, _)] = &Vec::from_iter(at_its_step)[..] else { continue };
            let stored_name = self.stored[position].0;
            if is_shared(stored_name) == is_shared(name)
                && !(self.tests.made_no_call)(name)
                && (!(self.tests.exists)(stored_name) || are_rows_of_one_table(name, stored_name))
            {
                self.pair(case, position);
            }
        }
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

    /// A question that several stored cases ask says nothing of which this is, so the first other opening is used.
    fn by_first_request(
        &mut self,
        matcher: &mut CaseMatcher,
        masker: &mut Masker,
        is_common: &dyn Fn(&Digest) -> bool,
    ) {
        let taken = self.stored.iter().zip(&self.is_taken).filter(|(_, is_taken)| **is_taken);
        taken.for_each(|((name, _), _)| matcher.take(name));
        let open_names =
            HashSet::<&str>::from_iter(self.open_cases().into_iter().map(|case| self.cases[case].name));
        let is_in_use = |name: &str| open_names.contains(name) && !is_a_row(name);
        for evidence in [Evidence::Question, Evidence::LikenessAndName, Evidence::Likeness] {
            for case in self.open_cases() {
                let RunCase { name, ledger, .. } = self.cases[case];
                let is_telling = |record: &&Record| {
                    questions_in(record).next().is_none()
                        || questions_in(record).any(|block| !is_common(&masker.digest(block)))
                };
                // One that was answered and got no further must still keep some recording from being taken for gone.
                let answered = || ledger.openings().next().filter(|first| first.source != Source::Synthetic);
                let Some(first) = ledger.openings().find(is_telling).or_else(answered) else { continue };
                let Some(position) = matcher.find(name, &first.request, &is_in_use) else {
                    continue;
                };
                let (stored_name, stored) = self.stored[position];
                let is_enough = match evidence {
                    Evidence::Question if (self.tests.made_no_call)(name) => {
                        is_same_case(stored, ledger, masker)
                    }
                    Evidence::Question => {
                        stored.openings().any(|old| has_same_question(&first.request, &old.request, masker))
                    }
                    Evidence::LikenessAndName => stored_name == name,
                    Evidence::Likeness => {
                        self.tests.have_all_run
                            && !(self.tests.made_no_call)(name)
                            && (!(self.tests.exists)(stored_name) || are_rows_of_one_table(name, stored_name))
                    }
                };
                if is_enough {
                    self.pair(case, position);
                    matcher.take(stored_name);
                }
            }
        }
    }
}

/// What speaks for the stored case that is nearest to an opening, from the surest.
#[derive(Clone, Copy)]
enum Evidence {
    Question,
    LikenessAndName,
    Likeness,
}

/// Whether a case still asks its recorded questions, though it may have gained or lost some.
pub(crate) fn is_same_case(recorded: &Ledger, now: &Ledger, masker: &mut Masker) -> bool {
    let mut asks_all = |one: &Ledger, other: &Ledger| {
        other
            .openings()
            .all(|asked| one.openings().any(|own| has_same_question(&own.request, &asked.request, masker)))
    };
    asks_all(now, recorded) || (now.openings().next().is_some() && asks_all(recorded, now))
}
