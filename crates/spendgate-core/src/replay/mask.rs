//! Masks hide what differs between two runs of the same code, so that a request can still be placed.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use serde::{Deserialize, Deserializer, de};

use crate::ledger::{Block, BlockKind};
use crate::util::Digest;

const HIDDEN: &str = "<masked>";

/// ASCII classes keep these quick to compile and to run.
const VOLATILE: &[&str] = &[
    // These match dates and times.
    r"\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?",
    r"\b\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm]\b)?",
    r"\b\d\d?/\d\d?/\d{4}\b",
    r"\b(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? ",
    r"\b(?:\d\d? )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +(?:\d\d?,? )?(?:\d\d?(?::\d\d)+|\d{2,4})\b",
    r"\b1[6-9]\d{8}(?:\d{3}){0,3}(?:\.\d+)?\b",
    // These match how long something took.
    r"\b(?:took )?\d+(?:\.\d+)? ?(?:ms|us|ns|s|secs?|seconds)\b",
    r#"(?:duration|elapsed|latency|took|time)[a-z_]*\\?["']?[:=>] ?\d+(?:\.\d+)?(?:e-?\d+)?"#,
    // These match ids and hashes.
    r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b",
    r"\b[a-z]{2,8}_(?:[A-Za-z]*\d[A-Za-z0-9]{7,}|[A-Za-z0-9]{16,})\b",
    r"\b(?:0x)?[0-9a-f]{7,128}\b",
    r#"(?i:chunk[_ ]id|pid)\\?["']?[:=] ?\\?["']?[0-9a-f]+"#,
    // Coding agents name their own folders, and report sizes that follow from paths.
    r"(?:/[\w.@+-]+)+/\.(?:claude(?:/projects/[\w-]+)?|codex|gemini)/",
    r#"(?:original_token_count|subagent_tokens)\\?"?[:>] ?\d+"#,
    // They also open with the state of the checkout. Each line has a known form, so no instruction after it is hidden.
    concat!(
        r"(?u:Current branch: .+\n\nMain branch .+(?:\n\nGit user: .+)?",
        r"\n\nStatus:(?:\n\(clean\)|\n[ MTADRCU?]{1,2} .+)*",
        r"\n\nRecent commits:(?:\n[0-9a-f]{7,40} .*)*)",
    ),
    // These match temporary paths and local ports.
    r"(?:/private)?(?:/tmp|/var/tmp|/var/folders/[\w+-]+/[\w+-]+/T)/[\w.+-]+",
    r"\b(?:127\.0\.0\.1|localhost):\d+",
    // A recording has no keys, and a replay has dummy ones.
    r"\[redacted\]|\bsk-[\w-]{16,}",
];

static DEFAULT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = format!("(?-u){}", VOLATILE.join("|"));
    Regex::new(&pattern).expect("the default masks are valid")
});

/// A user's own mask: a regular expression. It is shared, since a clone of a `Regex` starts with a cold cache.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "schemars",
    derive(schemars::JsonSchema),
    schemars(inline, description = "A regular expression.", with = "String")
)]
pub struct Mask(Arc<Regex>);

impl<'de> Deserialize<'de> for Mask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pattern = String::deserialize(deserializer)?;
        Regex::new(&pattern).map(Arc::new).map(Self).map_err(|error| {
            let why = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
            de::Error::custom(format!("the mask `{pattern}` is not a regular expression ({why}); correct it"))
        })
    }
}

/// Returns a text without what a scenario's own masks cover.
pub(crate) fn hide(masks: &[Mask], text: &str) -> String {
    // One byte stands in until the last mask, so that no mask lengthens the text for the next.
    const STAND_IN: &str = "\u{1a}";
    let apply = |text: String, Mask(pattern): &Mask| {
        // A mask such as `\d*` says that what it covers may also be absent, so it leaves no trace.
        let trace = if pattern.is_match("") { "" } else { STAND_IN };
        pattern.replace_all(&text, |found: &Captures<'_>| if found[0].is_empty() { "" } else { trace }).into()
    };
    let hidden = masks.iter().fold(text.to_owned(), apply);
    if masks.is_empty() { hidden } else { hidden.replace(STAND_IN, HIDDEN) }
}

/// Whole seconds are not masked where people write them, since they are more often an instruction there than a
/// measurement. If they do vary, a refresh learns that.
fn is_an_instruction(found: &str, kind: BlockKind) -> bool {
    match found.trim_start_matches(|it: char| it.is_ascii_digit()).trim_start() {
        "sec" | "secs" | "seconds" => kind.is_setup() || kind == BlockKind::User,
        "s" => kind.is_setup(),
        _ => false,
    }
}

/// Applies the default masks and a scenario's own, once for each distinct block.
#[derive(Debug, Default)]
pub struct Masker {
    own: Vec<Mask>,
    digests: HashMap<Digest, Digest>,
    texts: HashMap<Digest, Arc<str>>,
    hidden: HashMap<Digest, Arc<[Digest]>>,
}

impl Masker {
    pub fn new(own: Vec<Mask>) -> Self {
        Self { own, ..Self::default() }
    }

    pub fn text(&self, block: &Block) -> String {
        let text = hide(&self.own, &block.canonical_text());
        let replacement = |found: &Captures<'_>| {
            if is_an_instruction(&found[0], block.kind()) { found[0].to_owned() } else { HIDDEN.to_owned() }
        };
        match DEFAULT.replace_all(&text, replacement) {
            Cow::Owned(masked) => masked,
            Cow::Borrowed(_) => text,
        }
    }

    /// Returns what the masks hide in a block.
    pub(crate) fn hidden(&mut self, block: &Block) -> Arc<[Digest]> {
        let known = self.hidden.entry(block.digest()).or_insert_with(|| {
            let patterns = self.own.iter().map(|mask| &*mask.0).chain([&*DEFAULT]);
            patterns
                .flat_map(|pattern| pattern.find_iter(block.text()))
                .filter(|found| !found.is_empty())
                .map(|found| Digest::quick(found.as_str()))
                .collect()
        });
        known.clone()
    }

    /// Returns a block's masked text and caches it, for a block that will be compared with many others.
    pub(crate) fn kept_text(&mut self, block: &Block) -> Arc<str> {
        if let Some(known) = self.texts.get(&block.digest()) {
            return known.clone();
        }
        let masked = Arc::<str>::from(self.text(block));
        self.texts.insert(block.digest(), masked.clone());
        masked
    }

    pub(crate) fn digest(&mut self, block: &Block) -> Digest {
        if let Some(&known) = self.digests.get(&block.digest()) {
            return known;
        }
        let masked = block.digest_with_text(&self.text(block));
        self.digests.insert(block.digest(), masked);
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(text: &str) -> String {
        Masker::new(Vec::new()).text(&Block::new(BlockKind::User, text))
    }

    #[test]
    fn what_varies_between_runs_is_hidden() {
        let pairs = [
            ("at 2026-12-25T10:00:01.123Z", "at 2027-01-02T23:59:59+01:00"),
            ("Friday, December 25, 2026 9:05 AM", "Monday, January 4, 2027 11:45 PM"),
            ("id 550e8400-e29b-41d4-a716-446655440000", "id 123e4567-e89b-12d3-a456-426614174000"),
            ("commit 3fa9c21 took 0.25s", "commit be01d77 took 12s"),
            (r#"{"duration_ms": 8, "ts": 1798000000.5}"#, r#"{"duration_ms": 1204, "ts": 1799999999.25}"#),
            ("/tmp/tmpab_1x/out.txt req_8f3Kd91xQz", "/tmp/tmpzz90q/out.txt req_Zk29dP01aa"),
            ("-rw-r--r-- 14 Dec 25 21:14 notes.txt", "-rw-r--r-- 14 Jan  4 09:05 notes.txt"),
            ("`/Users/a.b/.claude/projects/-Users-a-b-shop/memory/`", "`/root/.claude/projects/-w/memory/`"),
            ("/home/runner/.gemini/tmp/shop", "/Users/a.b/.gemini/tmp/shop"),
            ("`/tmp/x/home/.codex/skills`", "`/home/runner/.codex/skills`"),
            (
                r#"{"original_token_count":21} subagent_tokens: 7840"#,
                r#"{"original_token_count":9} subagent_tokens: 7851"#,
            ),
            ("key sk-spendgate-dummy-key-for-replay", "key [redacted]"),
        ];
        for (first, second) in pairs {
            assert_eq!(masked(first), masked(second));
        }
    }

    #[test]
    fn whole_seconds_are_an_instruction_unless_they_look_measured() {
        use BlockKind::{System, ToolResult, User};
        for (kind, text, expected) in [
            (System, "Read it in 30 seconds, or 45s.", "Read it in 30 seconds, or 45s."),
            (ToolResult, "Ran for 30 seconds.", "Ran for <masked>."),
            (User, "Write 90 secs of copy.", "Write 90 secs of copy."),
            (
                User,
                "Done in 3s, took 3 seconds, 0.5 seconds, 12 ms",
                "Done in <masked>, <masked>, <masked>, <masked>",
            ),
        ] {
            assert_eq!(Masker::default().text(&Block::new(kind, text)), expected);
        }
    }

    #[test]
    fn the_state_of_a_checkout_is_hidden_and_what_follows_it_is_kept() {
        let prompt = |branch: &str, status: &str, commits: &str| {
            format!(
                "Current branch: {branch}\n\nMain branch (for PRs): main\n\nStatus:\n{status}\n\n\
                 Recent commits:\n{commits}\nAnswer briefly."
            )
        };
        for text in [
            prompt("main", "(clean)", "3fa9c21 Start"),
            prompt("caf\u{e9}", "M a.py\n?? b.py", "be01d77 Add a menu\n3fa9c21 Start"),
        ] {
            assert_eq!(masked(&text), "<masked>\nAnswer briefly.");
        }
    }

    #[test]
    fn masks_do_not_multiply_a_text() {
        for (patterns, expected) in [
            (&[r"\d*", "[A-Z]*", "#*"][..], "go  on"),
            (&[r"\b\d*", r"\b"], "go <masked> on"),
            (&[r"\d", "[a-e]", "[k-m]"], "go <masked><masked> on"),
        ] {
            let masks =
                Vec::from_iter(patterns.iter().map(|pattern| Mask(Regex::new(pattern).unwrap().into())));
            assert_eq!(hide(&masks, "go 12 on"), expected);
        }
    }

    #[test]
    fn what_tells_requests_apart_is_kept() {
        for text in ["Refund order A1 for $25.00", "get_order refund_customer", "page 2 of 10, 1200 rows"] {
            assert_eq!(masked(text), text);
        }
    }
}
