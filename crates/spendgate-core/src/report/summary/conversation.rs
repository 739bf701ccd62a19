//! Stored requests as a conversation, with each block's tokens and cost.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Page;
use crate::budget::Selection;
use crate::cost::{Estimator, Part, Pricing, Span, spans};
use crate::ledger::{Block, BlockKind, Ledger, MAIN_AGENT, Record, RecordKind};
use crate::util::{Digest, Scrubber, diff, text};

/// The most lines shown of each block when a whole run is printed.
const MAX_LINES: usize = 4;
const MAX_CHARACTERS: usize = 160;

/// What `spendgate show` prints.
pub struct Conversation<'a> {
    pub ledger: &'a Ledger,
    pub pricing: Pricing<'a>,
    pub scrubber: &'a Scrubber,
    pub cases: &'a Selection,
    /// If set, only this call is shown, and none of its text is cut.
    pub call: Option<u32>,
}

fn name(block: &Block) -> String {
    let tool = block.name().unwrap_or("unknown");
    match block.kind() {
        BlockKind::ToolDefinition => format!("tool {tool}"),
        BlockKind::System => "system".into(),
        BlockKind::User => "user".into(),
        BlockKind::Assistant => "assistant".into(),
        BlockKind::Reasoning => "reasoning".into(),
        BlockKind::ToolCall | BlockKind::ServerTool => format!("call of {tool}"),
        BlockKind::ToolResult => format!("result of {tool}"),
        BlockKind::Media => "attachment".into(),
    }
}

impl Conversation<'_> {
    /// Renders the conversation. If the chosen case or call does not exist, the error says what to ask for.
    pub fn text(&self) -> Result<String, String> {
        let estimator = self.ledger.estimator();
        let mut page = Page::default();
        let mut shown = HashSet::new();
        let mut case = None;
        for (number, record) in self.chosen()? {
            if record.case != case {
                case.clone_from(&record.case);
                page.gap();
                page.line(0, format!("Case {}", case.as_deref().unwrap_or_default()));
            }
            self.request(&mut page, number, record, &estimator, &mut shown);
        }
        Ok(page.0.join("\n").trim_end().to_owned())
    }

    /// Each request, with its call's number within its case.
    fn chosen(&self) -> Result<Vec<(u32, &Record)>, String> {
        let all = self.ledger.call_order().into_iter().map(|index| &self.ledger.records[index]);
        let all = Vec::from_iter(all.filter(|record| record.kind == RecordKind::Llm));
        let is_chosen =
            |record: &&&Record| record.case.as_ref().map_or(self.cases.is_all(), |case| self.cases.has(case));
        let mut firsts = HashMap::new();
        let mut chosen = Vec::new();
        for &record in all.iter().filter(is_chosen) {
            chosen.push((record.call + 1 - *firsts.entry(&record.case).or_insert(record.call), record));
        }
        let last = chosen.iter().map(|(number, _)| *number).max();
        match (self.call, last, all.first().and_then(|record| record.case.as_deref())) {
            (_, None, Some(case)) => {
                Err(format!("no case fits `--case`; use a part of a name such as `{case}`"))
            }
            (_, None, None) if !all.is_empty() => Err("it has no cases; leave out --case".into()),
            (_, None, None) => {
                Err("its recording has no call to a model; record it again with --live".into())
            }
            (None, ..) => Ok(chosen),
            (Some(_), ..) if firsts.len() > 1 => Err(format!(
                "each of {} has its own calls; choose one, as with --case '{}'",
                text::count(firsts.len(), "case"),
                chosen[0].1.case.as_deref().unwrap_or_default()
            )),
            (Some(call), Some(last), _) => {
                chosen.retain(|(number, _)| *number == call);
                if chosen.is_empty() {
                    return Err(format!("there is no call {call}; give --call a number from 1 to {last}"));
                }
                Ok(chosen)
            }
        }
    }

    /// Prints one request. Blocks in `shown` were printed earlier, so they are only counted.
    fn request(
        &self,
        page: &mut Page,
        number: u32,
        record: &Record,
        estimator: &Estimator,
        shown: &mut HashSet<Digest>,
    ) {
        let (usage, cost) = (record.bill.main_usage(), self.pricing.cost(record));
        let facts = [
            Some(self.scrubber.scrub(&record.request.model)),
            (record.agent != MAIN_AGENT).then(|| self.scrubber.scrub(&record.agent)),
            Some(format!("{} in", text::count(usage.input_tokens, "token"))),
            (usage.cache_read_tokens > 0)
                .then(|| format!("{} of them cached", text::thousands(usage.cache_read_tokens))),
            Some(format!("{} out", text::thousands(usage.output_tokens))),
            Some(cost.map_or("no price".into(), |cost| text::dollars(cost.dollars()))),
            record.failure.as_ref().map(|failure| format!("failed: {}", failure.kind)),
        ];
        let again = if record.attempt > 1 { ", sent again" } else { "" };
        page.gap();
        page.line(
            0,
            format!("Call {number}{again}: {}", Vec::from_iter(facts.into_iter().flatten()).join(", ")),
        );

        let mut row = |name: &str, tokens: u64, dollars: f64, blocks: &[Arc<Block>]| {
            let (tokens, dollars) = (text::count(tokens, "token"), cost.map(|_| text::dollars(dollars)));
            page.line(2, format!("{name:<40} {tokens:>14} {:>10}", dollars.unwrap_or_default()));
            for block in blocks {
                let mut lines = self.lines(block);
                if blocks.len() > 1 || (name == "reply" && block.kind() != BlockKind::Assistant) {
                    lines.insert(0, format!("[{}]", self::name(block)));
                }
                lines.iter().for_each(|line| page.line(6, format!("| {line}")));
            }
        };
        let spans = spans(record, cost.unwrap_or_default().dollars(), estimator, self.pricing);
        let is_new = Vec::from_iter(
            spans.iter().map(|span| span.block.as_ref().is_none_or(|block| shown.insert(block.digest()))),
        );
        shown.extend(record.reply.blocks.iter().map(|block| block.digest()));
        let spans =
            Vec::from_iter(spans.iter().zip(is_new.into_iter().map(|is_new| is_new || self.call.is_some())));
        for run in spans.chunk_by(|(_, is_new), (_, next_is_new)| !is_new && !next_is_new) {
            let tokens = run.iter().map(|(span, _)| span.tokens).sum();
            let dollars = run.iter().map(|(span, _)| span.dollars()).sum();
            match run[0] {
                (_, false) => {
                    row(&format!("({} shown above)", text::count(run.len(), "block")), tokens, dollars, &[])
                }
                (Span { block: Some(block), .. }, _) => {
                    row(&name(block), tokens, dollars, std::slice::from_ref(block))
                }
                (Span { part: Part::Output, .. }, _) => row("reply", tokens, dollars, &record.reply.blocks),
                _ if tokens > 0 => row("(the provider's framing)", tokens, dollars, &[]),
                _ => {}
            }
        }
    }

    fn lines(&self, block: &Block) -> Vec<String> {
        let text = self.scrubber.scrub(block.text());
        if self.call.is_some() {
            return text.lines().map(str::to_owned).collect();
        }
        let lines = Vec::from_iter(
            diff::pieces(&text).into_iter().map(str::trim_end).filter(|line| !line.is_empty()),
        );
        let (lines, most) =
            if block.kind() == BlockKind::ToolDefinition { (vec![&*text], 1) } else { (lines, MAX_LINES) };
        let more =
            (lines.len() > most).then(|| format!("… and {}", text::count(lines.len() - most, "more line")));
        lines.iter().take(most).map(|line| text::excerpt(line, MAX_CHARACTERS)).chain(more).collect()
    }
}
