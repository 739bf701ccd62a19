//! Call sites: the requests that share a model, tools and a system prompt, or its template.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use super::{BlockKind, Ledger, MAIN_AGENT, Record, RecordKind, Request, UNNAMED_AGENT};
use crate::util::{Digest, Scrubber, text};

/// Two system prompts that start alike for this long are one.
pub(super) const SAME_START: usize = 80;
/// So are two that share this much of their words.
const SAME_WORDS: f64 = 0.75;
/// How many of the latest sites a system prompt is compared with, which keeps the time linear.
const RECENT: usize = 32;
const OPENING_WORDS: usize = 7;

struct Template {
    text: String,
    words: OnceCell<BTreeSet<String>>,
}

impl Template {
    fn of(request: &Request) -> Self {
        Self { text: request.blocks(BlockKind::System).map(|it| it.text()).collect(), words: OnceCell::new() }
    }

    fn is_same(&self, other: &Self) -> bool {
        let has_same_words = || {
            let [a, b] = [self, other].map(|it| it.words.get_or_init(|| text::words(&it.text)));
            text::overlap(a, b) >= SAME_WORDS
        };
        self.text == other.text
            || text::shared_start(&self.text, &other.text) >= SAME_START
            || has_same_words()
    }
}

impl Request {
    /// Whether both come from one call site, and are streamed alike.
    pub fn has_site_of(&self, other: &Self) -> bool {
        (self.target(), self.stream, self.tool_names()) == (other.target(), other.stream, other.tool_names())
            && Template::of(self).is_same(&Template::of(other))
    }

    /// Identifies its model and the names of its tools.
    pub(crate) fn equipment(&self) -> Digest {
        let names = self.tool_names().into_iter().flatten();
        names.map(Digest::quick).fold(Digest::quick(&self.model), Digest::then)
    }

    /// Identifies its blocks of some kinds, in order.
    pub(crate) fn digest_of(&self, is_counted: impl Fn(BlockKind) -> bool) -> Digest {
        let blocks = self.prompt.iter().filter(|block| is_counted(block.kind()));
        blocks.map(|block| block.digest()).fold(Digest::default(), Digest::then)
    }
}

impl Ledger {
    /// The indexes of each call site's requests, in call order.
    pub(crate) fn sites(&self) -> Vec<Vec<usize>> {
        let mut sites: Vec<Vec<usize>> = Vec::new();
        let mut known = HashMap::new();
        let mut templates = HashMap::<Digest, Vec<(Template, usize)>>::new();
        for index in self.call_order().into_iter().filter(|&it| self.records[it].kind == RecordKind::Llm) {
            let request = &self.records[index].request;
            let (equipment, system) = (request.equipment(), request.digest_of(|it| it == BlockKind::System));
            let site = *known.entry((equipment, system)).or_insert_with(|| {
                let (own, others) = (Template::of(request), templates.entry(equipment).or_default());
                let found = others.iter().rev().take(RECENT).find(|(other, _)| own.is_same(other));
                found.map(|(_, site)| *site).unwrap_or_else(|| {
                    others.push((own, sites.len()));
                    sites.push(Vec::new());
                    sites.len() - 1
                })
            });
            sites[site].push(index);
        }
        sites
    }

    /// What to call the place that these requests come from: their case, their agent, or their opening words.
    pub(crate) fn name_of_site(&self, records: &[&Record], scrubber: &Scrubber) -> String {
        let Some(first) = records.first() else { return String::new() };
        if let Some(case) = first.case.as_ref().filter(|_| records.iter().all(|it| it.case == first.case)) {
            return scrubber.scrub(case);
        }
        let is_named = first.agent != MAIN_AGENT && !first.agent.starts_with(UNNAMED_AGENT);
        if is_named && records.iter().all(|it| it.agent == first.agent) {
            let agent = self.agents.iter().find(|agent| agent.id == first.agent);
            let name = agent.and_then(|agent| agent.name.as_ref()).unwrap_or(&first.agent);
            return format!("agent {}", scrubber.scrub(name));
        }
        let request = &first.request;
        match request
            .blocks(BlockKind::System)
            .chain(request.blocks(BlockKind::User))
            .find(|it| !it.is_header())
        {
            Some(block) if !request.embeds => {
                let start = scrubber.scrub(&block.text()[..block.text().floor_char_boundary(4000)]);
                let words = Vec::from_iter(start.split_whitespace().take(OPENING_WORDS + 1));
                let opening = match words.get(..OPENING_WORDS).filter(|_| words.len() > OPENING_WORDS) {
                    Some(first) => format!("{}…", first.join(" ").trim_end_matches(['.', ',', ':'])),
                    None => words.join(" "),
                };
                format!("“{}”", text::excerpt(&opening, 60))
            }
            _ => scrubber.scrub(&request.model),
        }
    }
}
