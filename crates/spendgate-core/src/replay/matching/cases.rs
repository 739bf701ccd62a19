//! Recognises a stored case by the request that a case begins with.
//!
//! A name that a person chose is good evidence. A name that is a position in a table is not, so there the request
//! decides, by the same measures that place a request within a recording.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::shortlist::Candidates;
use super::similarity::{Features, has_same_question, masked_digest};
use super::words::Words;
use crate::ledger::{BlockKind, OUTSIDE, Record, RecordKind, Request};
use crate::replay::{Mask, Masker, Recording, family, is_a_row, is_shared, last_part};
use crate::util::Digest;

/// The share of what sets a stored question apart that a request needs, to keep the recording of its own name.
const RELATED: f64 = 1.0 / 3.0;
/// The share that it needs to take the recording of another name.
const RENAMED: f64 = 2.0 / 3.0;

/// The stored case that a case was taken for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CaseMatch {
    pub stored: String,
    /// Only the name speaks for it, or a first request that another case has made too.
    pub is_by_name_only: bool,
    /// A reworded question may be another's, so its replies may answer only the questions that they were given to.
    pub needs_own_questions: bool,
}

impl CaseMatch {
    pub fn new(case: &str, stored: &str, is_by_name_only: bool) -> Self {
        Self {
            stored: stored.to_owned(),
            is_by_name_only,
            needs_own_questions: is_by_name_only || stored != case,
        }
    }
}

#[derive(Debug)]
struct Stored {
    name: String,
    family: String,
    /// The first request of each of its conversations with a model, and its tool calls.
    openings: Vec<Arc<Request>>,
    is_taken: bool,
    /// All of another case's requests have shown that it is theirs.
    is_settled: bool,
}

impl Stored {
    /// Whether both are tests, or both are fixtures.
    fn is_of_kind(&self, name: &str) -> bool {
        self.name != OUTSIDE && is_shared(&self.name) == is_shared(name)
    }

    /// Whether a case of another name may take its recording.
    fn is_lent_to(&self, name: &str, exists: &dyn Fn(&str) -> bool) -> bool {
        self.is_of_kind(name) && (!exists(&self.name) || self.family == family(name))
    }
}

/// How alike two openings are, from the surest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Likeness {
    SameRequest,
    SameQuestion,
}

/// The stored cases that have an opening with some digest. The second key is the last part of their name, or `None`
/// for all of them.
type Holders = HashMap<(Likeness, Digest, Option<Digest>), VecDeque<usize>>;

#[derive(Debug)]
pub struct CaseMatcher {
    /// Sorted by name.
    cases: Vec<Stored>,
    family_sizes: HashMap<String, usize>,
    masker: Masker,
    /// Both indexes are built on first need, since an unchanged suite needs neither.
    holders: Option<Holders>,
    /// The openings of all cases, each under its case's position, and where those of each case start.
    similar: Option<(Candidates, Vec<usize>)>,
    setup_words: HashMap<Digest, Words>,
}

/// What a request asks, whatever the model is told besides. `None` if it has no message of a user's.
fn question(request: &Request, masker: &mut Masker) -> Option<Digest> {
    request.blocks(BlockKind::User).map(|block| masker.digest(block)).reduce(Digest::then)
}

impl CaseMatcher {
    pub fn new(recordings: &BTreeMap<String, Arc<Recording>>, masks: &[Mask]) -> Self {
        Self::of(recordings.iter().map(|(name, recording)| (name.as_str(), recording.exchanges())), masks)
    }

    /// The cases must be sorted by name.
    pub(crate) fn of<'a>(cases: impl Iterator<Item = (&'a str, &'a [Record])>, masks: &[Mask]) -> Self {
        let cases = Vec::from_iter(cases.map(|(name, records)| {
            let roots = records
                .iter()
                .filter(|record| record.kind != RecordKind::Unmetered && record.parent.is_none());
            let openings = roots.map(|root| root.request.clone()).collect();
            Stored {
                name: name.to_owned(),
                family: family(name),
                openings,
                is_taken: false,
                is_settled: false,
            }
        }));
        let mut family_sizes = HashMap::new();
        cases.iter().for_each(|case| *family_sizes.entry(case.family.clone()).or_default() += 1);
        Self {
            cases,
            family_sizes,
            masker: Masker::new(masks.to_vec()),
            holders: None,
            similar: None,
            setup_words: HashMap::new(),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.cases.binary_search_by(|case| case.name.as_str().cmp(name)).ok()
    }

    /// Whether a stored name may be only a position, since it is a row's or others differ from it in a number alone.
    pub(crate) fn is_positional(&self, name: &str) -> bool {
        is_a_row(name) || self.family_sizes.get(&family(name)).is_some_and(|&size| size > 1)
    }

    /// Keeps a stored case from being given to any other case.
    pub fn take(&mut self, name: &str) {
        if let Some(position) = self.position(name) {
            (self.cases[position].is_taken, self.cases[position].is_settled) = (true, true);
        }
    }

    /// The stored case that the case `name` is, if it begins with this request. `exists` says whether a name is
    /// still that of a test, whose recording then goes only to another row of its table.
    pub fn recognise(
        &mut self,
        name: &str,
        request: &Request,
        exists: &dyn Fn(&str) -> bool,
    ) -> Option<CaseMatch> {
        let (own, found) = (self.position(name), self.find(name, request, exists));
        if let Some(position) = found {
            self.cases[position].is_taken = true;
        }
        // Its recording may have gone to a case that begins alike, or its old name to another test. Its later
        // requests will show that, so it gets the reply to this very request.
        let stored = found
            .or_else(|| self.holder(Likeness::SameRequest, name, own, request, &|case| case.is_of_kind(name)))
            .or(own)?;
        Some(CaseMatch::new(name, &self.cases[stored].name, found.is_none()))
    }

    /// The position of the stored case that more than a row's name speaks for. It is not taken.
    pub(crate) fn find(
        &mut self,
        name: &str,
        request: &Request,
        exists: &dyn Fn(&str) -> bool,
    ) -> Option<usize> {
        let own = self.position(name).filter(|&own| !self.cases[own].is_settled);
        let is_opening =
            |own: usize| self.cases[own].openings.iter().any(|opening| opening.digest() == request.digest());
        match own {
            Some(own) if !self.is_positional(name) || is_opening(own) => Some(own),
            _ => self.by_request(name, own, request, exists),
        }
    }

    fn by_request(
        &mut self,
        name: &str,
        own: Option<usize>,
        request: &Request,
        exists: &dyn Fn(&str) -> bool,
    ) -> Option<usize> {
        let is_free = |case: &Stored| !case.is_taken && (case.name == name || case.is_lent_to(name, exists));
        [Likeness::SameRequest, Likeness::SameQuestion]
            .into_iter()
            .find_map(|likeness| self.holder(likeness, name, own, request, &is_free))
            .or_else(|| self.most_similar(own, request, &is_free))
    }

    /// A free case with such an opening: the case's own, else one of the same last name, else the first.
    fn holder(
        &mut self,
        likeness: Likeness,
        name: &str,
        own: Option<usize>,
        request: &Request,
        is_free: &dyn Fn(&Stored) -> bool,
    ) -> Option<usize> {
        let Self { cases, masker, holders, .. } = self;
        let digest = likeness.digest(request, masker)?;
        if let Some(own) = own
            && is_free(&cases[own])
            && cases[own].openings.iter().any(|opening| likeness.digest(opening, masker) == Some(digest))
        {
            return Some(own);
        }
        let holders = holders.get_or_insert_with(|| index(cases, masker));
        [Some(Digest::quick(last_part(name))), None].into_iter().find_map(|part| {
            let waiting = holders.get_mut(&(likeness, digest, part))?;
            while waiting.len() > 1 && waiting.front().is_some_and(|&first| cases[first].is_taken) {
                waiting.pop_front();
            }
            waiting.iter().copied().find(|&position| is_free(&cases[position]))
        })
    }

    /// The case whose question the request has, as far as that differs from the questions nearest to it.
    fn most_similar(
        &mut self,
        own: Option<usize>,
        request: &Request,
        is_free: &dyn Fn(&Stored) -> bool,
    ) -> Option<usize> {
        let Self { cases, masker, similar, setup_words, .. } = self;
        let (candidates, starts) = similar.get_or_insert_with(|| {
            let (mut openings, mut starts) = (Vec::new(), Vec::new());
            for (position, case) in cases.iter().enumerate() {
                starts.push(openings.len());
                openings.extend(
                    case.openings
                        .iter()
                        .map(|opening| (position, Features::of(opening, masker, setup_words))),
                );
            }
            (Candidates::new(openings), starts)
        });
        let new = Features::of(request, masker, setup_words);
        let share = |(case, opening): (usize, &Features)| {
            let rivals = candidates.nearest(opening).filter(|(rival, _)| *rival != case);
            let shares = rivals.filter_map(|(_, rival)| new.share_of_question(opening, Some(rival)));
            shares.reduce(f64::min).or_else(|| new.share_of_question(opening, None)).unwrap_or_default()
        };

        let mut others = Vec::from_iter(
            candidates
                .nearest(&new)
                .filter(|(case, _)| is_free(&cases[*case]))
                .map(|opening| (new.similarity(opening.1), opening)),
        );
        others.sort_by(|a, b| b.0.total_cmp(&a.0).then((Some(b.1.0) == own).cmp(&(Some(a.1.0) == own))));
        let mut asks_question_of = |case: usize| {
            cases[case].openings.iter().any(|opening| has_same_question(request, opening, masker))
        };
        let clear = others.iter().take(3).find(|(_, (case, _))| asks_question_of(*case));
        let clear = clear.or_else(|| others.iter().take(3).find(|(_, opening)| share(*opening) >= RENAMED));
        clear.map(|(_, (case, _))| *case).or_else(|| {
            let own = own.filter(|&own| is_free(&cases[own]))?;
            let mut openings = (starts[own]..).take(cases[own].openings.len());
            openings.any(|position| share(candidates.at(position)) >= RELATED).then_some(own)
        })
    }
}

impl Likeness {
    fn digest(self, request: &Request, masker: &mut Masker) -> Option<Digest> {
        match self {
            Self::SameRequest => Some(masked_digest(request, masker)),
            Self::SameQuestion => question(request, masker),
        }
    }
}

fn index(cases: &[Stored], masker: &mut Masker) -> Holders {
    let mut holders = Holders::new();
    for (position, case) in cases.iter().enumerate() {
        for likeness in [Likeness::SameRequest, Likeness::SameQuestion] {
            for digest in case.openings.iter().filter_map(|opening| likeness.digest(opening, masker)) {
                for part in [Some(Digest::quick(last_part(&case.name))), None] {
                    holders.entry((likeness, digest, part)).or_default().push_back(position);
                }
            }
        }
    }
    holders
}
