//! What each call of a conversation told the agent that it did not know.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt, HashSet};
use serde_json::Value;

use crate::analysis::{Outcome, Step, Trace, wording};
use crate::replay::{Mask, mask};
use crate::util::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// The call is new, or its result is.
    Fresh,
    /// The call and result were seen before, but something has happened since, so it was fair to look again: a test
    /// after an edit.
    Rechecked,
    /// The call and result were seen before, and nothing has happened since.
    Stale,
}

pub(super) struct Move<'t> {
    pub(super) step: &'t Step<'t>,
    pub(super) progress: Progress,
    /// A number that is equal for moves with the same call and the same result.
    pub(super) identity: usize,
    /// How often the call has been made since the last fresh one, this time included.
    pub(super) times: usize,
    /// A counter that goes up with each fresh call.
    pub(super) era: usize,
}

/// Returns the finished calls of each conversation, without those that a fault provoked and those that are exempt.
pub(super) fn conversations<'t>(trace: &'t Trace<'t>, masks: &[Mask]) -> Vec<Vec<Move<'t>>> {
    let mut steps: Vec<_> = trace
        .steps
        .iter()
        .filter(|step| !step.is_provoked)
        .filter_map(|step| Some((step, step.outcome?)))
        .collect();
    steps.sort_by_key(|(step, _)| step.conversation);
    let conversations = steps.chunk_by(|a, b| a.0.conversation == b.0.conversation);
    conversations.filter(|steps| steps.len() > 1).map(|steps| moves(trace, steps, masks)).collect()
}

fn moves<'t>(trace: &Trace<'_>, steps: &[(&'t Step<'t>, Outcome<'t>)], masks: &[Mask]) -> Vec<Move<'t>> {
    let mut calls: HashMap<(usize, Digest), usize> = HashMap::with_capacity(steps.len());
    steps.iter().for_each(|(step, _)| *calls.entry(step.key()).or_default() += 1);
    let mut era = 0;
    let mut seen: HashMap<_, (usize, usize, usize)> = HashMap::with_capacity(steps.len());
    let mut dead_ends: HashMap<(usize, Cow<'_, str>, String), usize> = HashMap::new();
    let mut looked_for: HashMap<usize, HashSet<String>> = HashMap::new();
    let mut searches = vec![None; trace.tools.len()];
    let mut moves = Vec::with_capacity(steps.len());
    for (index, &(step, outcome)) in steps.iter().enumerate() {
        let tool = trace.tool_of(step);
        let is_search = *searches[step.tool].get_or_insert_with(|| is_search(tool.name));
        let failed = outcome.failed();
        // A new call that gets an old "ok" is part of a batch. One that gets an old error or old search hits is a
        // dead end.
        let finds_nothing =
            (is_search || !failed) && !outcome.is_abridged && wording::reads_as_nothing_found(outcome.text);
        let is_dead_end = finds_nothing || failed || is_search;
        // To learn that a new thing is not there is progress. To ask for it in another order is not.
        let is_new_thing = finds_nothing && {
            let known = looked_for.entry(step.tool).or_default();
            let before = known.len();
            known.extend(terms(step));
            known.len() > before
        };
        let is_compared = is_dead_end || calls[&step.key()] > 1;
        // A search that finds nothing often quotes its query, which is no news.
        let is_empty_search = finds_nothing && is_search;
        let result =
            if is_compared && !is_empty_search { steady(&outcome, masks) } else { Cow::Borrowed("") };
        let dead_end = is_dead_end
            .then(|| (step.tool, result.clone(), if failed { String::new() } else { place_looked_in(step) }));
        let dead_end_era = match &dead_end {
            Some(key) if !is_new_thing => dead_ends.get(key).copied(),
            _ => None,
        };
        let (identity, last_era, times) = seen.entry((step.key(), result)).or_insert((index, 0, 0));
        let progress = match (*identity < index).then_some(*last_era).max(dead_end_era) {
            None => Progress::Fresh,
            Some(last) if last < era => Progress::Rechecked,
            Some(_) => Progress::Stale,
        };
        era += usize::from(progress == Progress::Fresh);
        (*times, *last_era) = (if *last_era == era { *times + 1 } else { 1 }, era);
        dead_ends.extend(dead_end.map(|key| (key, era)));
        if !tool.rules.exempt() {
            moves.push(Move { step, progress, identity: *identity, times: *times, era });
        }
    }
    moves
}

/// Returns what a call looks for: its words, without their endings and the small ones between them, and without
/// settings.
fn terms(step: &Step<'_>) -> Vec<String> {
    const FILLERS: [&str; 14] =
        ["a", "an", "and", "about", "for", "how", "in", "is", "of", "on", "or", "the", "to", "what"];
    const SETTINGS: [&str; 8] = ["try", "attempt", "limit", "max", "top", "page", "offset", "timeout"];
    let is_setting = |name: &str, value: &Value| {
        value.is_number() && SETTINGS.iter().any(|setting| name.starts_with(setting))
    };
    let mut text = step.call.text().to_lowercase();
    if let Ok(Value::Object(mut arguments)) = serde_json::from_str(&text) {
        arguments.retain(|name, value| !is_setting(name, value));
        text = Value::Object(arguments).to_string();
    }
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !FILLERS.contains(word));
    words.map(|word| word.strip_suffix("ing").or(word.strip_suffix('s')).unwrap_or(word).to_owned()).collect()
}

/// Returns the file, folder or id that a call looks in. Finding nothing in one file says nothing of the next.
fn place_looked_in(step: &Step<'_>) -> String {
    const ENDINGS: [&str; 8] = ["path", "file", "filename", "dir", "directory", "folder", "url", "_id"];
    let is_place = |name: &str| {
        let name = name.to_ascii_lowercase();
        name == "id" || ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    // Most searches name no place, and need no parsing.
    if !step.call.text().split('"').any(is_place) {
        return String::new();
    }
    let arguments: BTreeMap<String, Value> = serde_json::from_str(step.call.text()).unwrap_or_default();
    arguments.iter().filter(|(name, _)| is_place(name)).map(|(_, value)| value.to_string()).collect()
}

fn is_search(tool: &str) -> bool {
    let own = tool.rsplit("__").next().unwrap_or(tool).to_ascii_lowercase();
    own.contains("search") && !own.contains("replace") && !own.contains("research")
}

fn steady<'t>(outcome: &Outcome<'t>, masks: &[Mask]) -> Cow<'t, str> {
    match outcome.text {
        text if outcome.is_abridged => text.into(),
        text if masks.is_empty() => wording::without_clocks(text),
        text => wording::without_clocks(&mask::hide(masks, text)).into_owned().into(),
    }
}
