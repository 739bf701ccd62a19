//! Recognises a recorded case under a new name, by what sets its requests apart from those of the others.
//!
//! The cases of a suite share most of a prompt, and a change may rewrite all of that. So only the rarest pairs of
//! words count, which are usually those of the test's own question.

use std::collections::{HashMap, HashSet};

use super::{Recording, mask};
use crate::ledger::Request;
use crate::util::Digest;

/// The share of an opening's rarest pairs that a request must have.
const ENOUGH: f64 = 0.6;

/// The first requests of each case's conversations.
#[derive(Debug, Default)]
pub struct Openings {
    /// The name of each one's case, how many rarest pairs it has, and in how many cases those are.
    all: Vec<(String, usize, usize)>,
    by_pair: HashMap<Digest, Vec<usize>>,
}

fn pairs(request: &Request) -> HashSet<Digest> {
    let mut pairs = HashSet::new();
    for block in request.prompt.iter().filter(|block| !block.kind().is_setup()) {
        let text = mask::hide(&[], block.text());
        let words = Vec::from_iter(
            text.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).map(Digest::quick),
        );
        pairs.extend(words.windows(2).map(|pair| pair[0].then(pair[1])));
        pairs.extend(words.first().filter(|_| words.len() == 1));
    }
    pairs
}

impl Openings {
    pub fn of<'a>(cases: impl Iterator<Item = (&'a String, &'a Recording)>) -> Self {
        let (mut openings, mut cases_with) = (Vec::new(), HashMap::<Digest, usize>::new());
        for (name, recording) in cases {
            let roots = recording.exchanges().iter().filter(|exchange| exchange.parent.is_none());
            let own = Vec::from_iter(roots.map(|root| pairs(&root.request)));
            HashSet::<_>::from_iter(own.iter().flatten())
                .into_iter()
                .for_each(|it| *cases_with.entry(*it).or_default() += 1);
            openings.extend(own.into_iter().map(|pairs| (name, pairs)));
        }
        let mut index = Self::default();
        for (name, mut pairs) in openings {
            let fewest = pairs.iter().map(|pair| cases_with[pair]).min().unwrap_or_default();
            pairs.retain(|pair| cases_with[pair] == fewest);
            pairs.iter().for_each(|pair| index.by_pair.entry(*pair).or_default().push(index.all.len()));
            index.all.push((name.clone(), pairs.len(), fewest));
        }
        index
    }

    /// The case that a request of the case `name` opens, among those that are free.
    pub fn find(&self, name: &str, request: &Request, is_free: impl Fn(&str) -> bool) -> Option<&str> {
        let mut hits = HashMap::<usize, usize>::new();
        for opening in pairs(request).iter().filter_map(|pair| self.by_pair.get(pair)).flatten() {
            *hits.entry(*opening).or_default() += 1;
        }
        let fitting = hits.into_iter().filter_map(|(opening, hits)| {
            let (case, pairs, cases) = &self.all[opening];
            let share = hits as f64 / *pairs as f64;
            (share >= ENOUGH && is_free(case))
                .then(|| (*cases, (100.0 * (1.0 - share)) as u32, strsim::levenshtein(name, case), case))
        });
        fitting.min().map(|(.., case)| case.as_str())
    }
}
