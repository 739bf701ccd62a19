//! `compact-text`: text that spends tokens on its form.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use serde::de::IgnoredAny;

use super::forecast::{Group, replacing};
use super::{Proposal, SavingKind};
use crate::ledger::BlockKind;
use crate::util::text;

/// A shorter run of base64 may be a key or an id, which the model needs.
const SHORTEST_DATA: usize = 1000;

struct Form {
    name: &'static str,
    fix: &'static str,
    /// The model loses something by the fix.
    is_lossy: bool,
    rewrite: fn(&str) -> String,
}

const FORMS: [Form; 3] = [
    Form {
        name: "indented JSON",
        fix: r#"Write JSON with no spaces, as `json.dumps(value, separators=(",", ":"))` and `JSON.stringify(value)` do."#,
        is_lossy: false,
        rewrite: without_indentation,
    },
    Form {
        name: r"`\u` escapes",
        fix: "Write the characters themselves, as `json.dumps(value, ensure_ascii=False)` does.",
        is_lossy: false,
        rewrite: without_escapes,
    },
    Form {
        name: "base64",
        fix: "A model cannot read base64. Leave it out, or attach the data as an image or a file, which has its own price.",
        is_lossy: true,
        rewrite: without_base64,
    },
];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

pub(super) fn without_indentation(text: &str) -> String {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| regex(r"[\[{]\r?\n[ \t]"));
    static STRING_OR_SPACE: LazyLock<Regex> = LazyLock::new(|| regex(r#"("(?:[^"\\]|\\.)*")|\s+"#));
    let (mut compact, mut rest) = (String::new(), text);
    while let Some(opening) = OPENING.find(rest) {
        let (before, json) = rest.split_at(opening.start());
        let mut values = serde_json::Deserializer::from_str(json).into_iter::<IgnoredAny>();
        compact += before;
        let end = match values.next() {
            // Going on from the line of the error keeps the time linear.
            Some(Err(error)) => {
                let end = json.split_inclusive('\n').take(error.line().max(2) - 1).map(str::len).sum();
                compact += &json[..end];
                end
            }
            _ => {
                compact += &STRING_OR_SPACE.replace_all(&json[..values.byte_offset()], "$1");
                values.byte_offset()
            }
        };
        rest = &json[end..];
    }
    compact + rest
}

pub(super) fn without_escapes(text: &str) -> String {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:\\u[0-9a-fA-F]{4})+"));
    let decoded = |found: &Captures<'_>| {
        let decoded = serde_json::from_str::<String>(&format!("\"{}\"", &found[0])).ok();
        decoded.filter(|text| !text.contains(char::is_control)).unwrap_or_else(|| found[0].to_owned())
    };
    ESCAPES.replace_all(text, decoded).into_owned()
}

pub(super) fn without_base64(text: &str) -> String {
    static RUN: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?:[A-Za-z0-9+/]{60,}(?:\r?\n|\\n)?)+[A-Za-z0-9+/]*=*"));
    let dropped = |found: &Captures<'_>| {
        let kinds = [char::is_lowercase, char::is_uppercase, char::is_numeric];
        let is_data = found[0].len() >= SHORTEST_DATA && kinds.iter().all(|kind| found[0].contains(kind));
        if is_data { String::new() } else { found[0].to_owned() }
    };
    RUN.replace_all(text, dropped).into_owned()
}

pub(super) fn rewrite(group: &Group<'_>) -> Vec<Proposal> {
    let mut seen = HashSet::new();
    let blocks = group.records().iter().flat_map(|record| &record.request.prompt);
    let blocks = Vec::from_iter(blocks.filter(|block| {
        matches!(block.kind(), BlockKind::System | BlockKind::User | BlockKind::ToolResult)
            && seen.insert(block.digest())
    }));
    let proposal = |form: &Form| {
        let (mut rewritten, mut labels) = (HashMap::new(), BTreeSet::new());
        for block in &blocks {
            let text = (form.rewrite)(block.text());
            if text.len() < block.text().len() {
                rewritten.insert(block.digest(), Arc::new(block.with_text(text)));
                labels.insert(block.label());
            }
        }
        let labels = text::listed(&Vec::from_iter(labels.iter().map(String::as_str)), 3);
        let message = (!rewritten.is_empty()).then(|| format!("tokens go on {} in {labels}", form.name))?;
        let proposal = Proposal::new(SavingKind::CompactText, message, form.fix, replacing(rewritten));
        Some(Proposal { may_change_behavior: form.is_lossy, ..proposal })
    };
    FORMS.iter().filter_map(proposal).collect()
}
