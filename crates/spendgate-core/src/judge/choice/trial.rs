//! One live run of one case: how it is read from a run, and how it is kept.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::budget::{Ending, OUTSIDE, Outcome, Run, is_shared};
use crate::cost::Pricing;
use crate::ledger::{Bill, FailureKind, Ledger, Record, RecordKind};
use crate::util::{Digest, text};

const MAX_MESSAGE_CHARS: usize = 300;

/// The dollars of one run of a case.
#[derive(Clone, Debug, Default)]
pub(super) struct Spent {
    pub(super) by_site: BTreeMap<usize, f64>,
    pub(super) total: f64,
}

impl Spent {
    pub(super) fn at(&self, site: usize) -> f64 {
        self.by_site.get(&site).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, site: Option<usize>, dollars: f64) {
        self.total += dollars;
        if let Some(site) = site {
            *self.by_site.entry(site).or_default() += dollars;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Trial {
    pub(super) passed: bool,
    /// A request went to the candidate.
    pub(super) was_asked: bool,
    /// The agent waited for none of its replies.
    pub(super) was_given_up: bool,
    /// Why such a request was turned down.
    pub(super) rejection: Option<String>,
    /// `None` if a model has no price.
    pub(super) spent: Option<Spent>,
    /// The site and the seconds of each reply.
    pub(super) waits: Vec<(usize, f64)>,
}

/// A finished trial, as a line of the file that keeps it. It has bills and not dollars, so that it follows the prices.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredTrial {
    /// Identifies the case, all that it depends on, and the models that were tried.
    pub(super) key: String,
    passed: bool,
    was_asked: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_given_up: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rejection: Option<String>,
    requests: Vec<StoredRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct StoredRequest {
    /// The key of its call site.
    site: Option<String>,
    bill: Bill,
    /// `None` if no whole reply came.
    seconds: Option<f64>,
}

impl StoredTrial {
    pub(super) fn priced(&self, site_keys: &[String], pricing: Pricing<'_>) -> Trial {
        let (mut spent, mut waits) = (Some(Spent::default()), Vec::new());
        for request in &self.requests {
            let site = site_keys.iter().position(|key| Some(key) == request.site.as_ref());
            waits.extend(site.zip(request.seconds));
            match (&mut spent, pricing.book.cost(&request.bill, pricing.date)) {
                (Some(spent), Some(cost)) => spent.add(site, cost.dollars()),
                _ => spent = None,
            }
        }
        Trial {
            passed: self.passed,
            was_asked: self.was_asked,
            was_given_up: self.was_given_up,
            rejection: self.rejection.clone(),
            spent,
            waits,
        }
    }
}

/// Whether a case passed, by its test and by `verify`. `None` if it did not run to its end.
pub(super) fn outcome(run: &Run, case: &str, has_tests: bool) -> Option<bool> {
    let has_ended = matches!(run.ending, Ending::Completed | Ending::Failed(_) | Ending::Contradicted(_));
    match run.told.outcomes.get(case).filter(|_| has_tests) {
        Some(Outcome::Failed(_)) => Some(false),
        // An interrupted run never gets to its `verify`, and that is the caller's to know.
        Some(Outcome::Passed) => Some(!matches!(run.ending, Ending::Contradicted(_))),
        Some(_) => None,
        None if has_tests => (is_shared(case) && has_ended && run.parts.contains_key(case)).then_some(true),
        None => has_ended.then(|| run.completed()),
    }
}

/// What a call site was asked when it was recorded.
pub(super) struct UsualCalls<'a> {
    pub(super) site: usize,
    /// Identifies its present model and its tools.
    pub(super) equipment: Digest,
    pub(super) by_case: BTreeMap<&'a str, usize>,
}

/// Reads the trials of a live run.
pub(super) struct Reader<'a> {
    pub(super) run: &'a Run,
    pub(super) has_tests: bool,
    /// The call sites whose model was changed.
    pub(super) changed: &'a [usize],
    pub(super) usual: Vec<UsualCalls<'a>>,
    pub(super) site_keys: &'a [String],
    /// A cap of the whole command was reached. Any other cap is that of one run, which only a loop reaches.
    pub(super) is_out_of_budget: bool,
    pub(super) by_case: BTreeMap<&'a str, Vec<&'a Record>>,
}

impl Reader<'_> {
    fn is_changed(&self, record: &Record) -> bool {
        record.site.is_some_and(|site| self.changed.contains(&site))
    }

    fn words(&self, message: &str) -> String {
        text::excerpt(&self.run.scrubber.scrub(message), MAX_MESSAGE_CHARS)
    }

    fn rejection(&self, record: &Record) -> Option<String> {
        let failure = record.failure.as_ref().filter(|_| self.is_changed(record))?;
        // A key that is not let use one model gets 403, and a bad key 401.
        let is_of_the_model = matches!(failure.kind, FailureKind::BadRequest | FailureKind::ContextOverflow)
            || failure.status == Some(403);
        let providers =
            is_of_the_model.then(|| format!("the provider said: {}", self.words(&failure.message)));
        record.rejection.clone().or(providers)
    }

    /// Why a case's outcome says nothing of any model: a request of its own was never answered, for other reasons.
    fn mishap(&self, records: &[&Record]) -> Option<String> {
        use FailureKind::{Auth, Broken, Cut, Overloaded, Quota, RateLimit, Refused, Server, Unreachable};
        let answered = records.iter().filter(|record| record.is_good()).map(|record| record.request.digest());
        let answered = HashSet::<_>::from_iter(answered);
        records.iter().find_map(|record| {
            let failure = record.failure.as_ref().filter(|_| self.rejection(record).is_none())?;
            let is_outside = [Auth, Broken, Cut, Overloaded, Quota, RateLimit, Refused, Server, Unreachable]
                .contains(&failure.kind);
            (is_outside && !answered.contains(&record.request.digest()))
                .then(|| format!("a request got no reply: {}", self.words(&failure.message)))
        })
    }

    /// Whether the run was ended because of this case. To leave it out would keep only the trials that went well.
    fn has_run_away(&self, case: &str) -> bool {
        let is_capped = self.run.ledger.breaker.is_some();
        let busiest = || self.by_case.iter().max_by_key(|(_, records)| records.len()).map(|(name, _)| *name);
        match self.run.ending {
            _ if is_capped => !self.is_out_of_budget && busiest() == Some(case),
            Ending::TimedOut(_) | Ending::Failed(_) => {
                let is_unfinished =
                    !self.has_tests || self.run.told.outcomes.get(case) == Some(&Outcome::Unfinished);
                let has_begun = self.by_case.get(case).is_some_and(|records| self.mishap(records).is_none());
                is_unfinished && has_begun
            }
            _ => false,
        }
    }

    /// Whether the agent stopped waiting for every reply of the candidate's, and so did without it.
    fn was_given_up(&self, records: &[&Record]) -> bool {
        let mut asked = records.iter().filter(|record| self.is_changed(record)).peekable();
        asked.peek().is_some() && asked.all(|record| !record.is_good() && record.reply.blocks.is_empty())
    }

    /// Whether the present model may have answered at a changed site: the case made fewer calls there than it usually
    /// does, and sent a request with that site's model and tools whose prompt is unlike any that was recorded.
    fn has_strayed(&self, case: &str, records: &[&Record]) -> bool {
        self.usual.iter().any(|usual| {
            let placed = records.iter().filter(|record| record.site == Some(usual.site) && !record.retry);
            let is_stray = |record: &&Record| {
                record.site.is_none()
                    && !record.request.is_batched()
                    && record.request.equipment() == usual.equipment
            };
            usual.by_case.get(case).is_some_and(|calls| placed.count() < *calls)
                && records.iter().any(is_stray)
        })
    }

    /// The trial of a case, or why the run has none. `is_user` says that it usually asks at a changed site itself.
    pub(super) fn trial(&self, case: &str, is_user: bool, key: String) -> Result<StoredTrial, String> {
        let records = self.by_case.get(case).map_or(&[][..], Vec::as_slice);
        let rejection = records.iter().find_map(|record| self.rejection(record));
        let passed = if rejection.is_some() || self.has_run_away(case) {
            false
        } else {
            let shared =
                self.by_case.iter().filter(|(name, _)| is_shared(name)).map(|(_, records)| &records[..]);
            if let Some(why) = [records].into_iter().chain(shared).find_map(|records| self.mishap(records)) {
                return Err(why);
            }
            // A test may report the request that an interruption took from it as a failure of its own.
            let was_cut =
                self.run.ending == Ending::Interrupted && records.last().is_some_and(|last| !last.is_good());
            outcome(self.run, case, self.has_tests)
                .filter(|_| !was_cut)
                .ok_or_else(|| self.how_it_ended(case))?
        };
        let was_given_up = self.was_given_up(records);
        if was_given_up && rejection.is_none() && self.run.ending == Ending::Interrupted {
            return Err(self.how_it_ended(case));
        }
        if self.by_case.is_empty() {
            return Err(format!("no request reached spendgate, and {}", self.how_it_ended(case)));
        }
        let mut askers = self.by_case.iter().filter(|(name, _)| !is_user || **name == case);
        let was_asked = askers.any(|(_, records)| records.iter().any(|record| self.is_changed(record)));
        // A failure is the candidate's if it was asked at all. A pass is only if it was asked everything.
        let mut own = self.by_case.iter().filter(|(name, _)| **name == case || is_shared(name));
        if let Some((name, _)) = own.find(|(name, records)| self.has_strayed(name, records))
            && (passed || !was_asked)
        {
            return Err(format!(
                "in {name}, the call site cannot be recognised, since a live prompt is unlike the recorded ones"
            ));
        }
        let request = |record: &&Record| StoredRequest {
            site: record.site.map(|site| self.site_keys[site].clone()),
            bill: record.bill.clone(),
            seconds: record.is_good().then(|| record.ended.saturating_sub(record.started).as_secs_f64()),
        };
        let requests = records.iter().map(request).collect();
        Ok(StoredTrial { key, passed: passed && !was_given_up, was_asked, was_given_up, rejection, requests })
    }

    fn how_it_ended(&self, case: &str) -> String {
        match (self.run.told.outcomes.get(case), &self.run.ending) {
            (Some(Outcome::Failed(why)), _) if !why.is_empty() => {
                format!("{case} failed: {}", self.words(why))
            }
            (_, Ending::Failed(how) | Ending::NotStarted(how)) => self.words(how),
            _ => format!("{case} did not run to its end"),
        }
    }
}

/// The model requests of each case.
pub(super) fn by_case(ledger: &Ledger) -> BTreeMap<&str, Vec<&Record>> {
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for record in ledger.of_kind(RecordKind::Llm) {
        cases.entry(record.case.as_deref().unwrap_or(OUTSIDE)).or_default().push(record);
    }
    cases
}
