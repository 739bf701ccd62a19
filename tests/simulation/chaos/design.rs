//! What a generated agent does, and the one bug that it may have in how it meets faults.

use rand::RngExt;
use rand::seq::SliceRandom;
use spendgate::Check;

use self::Bug::*;
use crate::project::{Random, pick};

pub(super) const USUAL_MODEL: &str = "usual";
pub(super) const SPARE_MODEL: &str = "spare";
pub(super) const DEAR_MODEL: &str = "dear";
pub(super) const PRICES: &str = "[prices]
usual = { input_mtok = 1, output_mtok = 4 }
spare = { input_mtok = 1.5, output_mtok = 6 }
dear = { input_mtok = 60, output_mtok = 240 }";

/// A part of the agent's task. Each has a call site of its own, or several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    /// It looks an order up, and refunds it.
    ToolLoop,
    Conversation,
    /// A conversation whose history is replaced by a summary before its last turn.
    Compaction,
    /// A draft, which another call edits.
    Pipeline,
    /// A question with a hint from another call, which it can do without.
    Hinted,
    /// A guard and a worker, side by side.
    Guarded,
    /// A batch job, and a report on it.
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Bug {
    RetriesWithoutEnd,
    NestsRetries,
    NeverRetries,
    IgnoresRetryAfter,
    NeverWaits,
    RetriesAuthErrors,
    RetriesRefusals,
    RetriesCutStreamsWithoutEnd,
    ResendsOverflows,
    QuotesTheRequestOnRetry,
    HasNoTimeout,
    FallsBackToADearModel,
    TrustsUnfinishedStreams,
    TrustsTruncatedReplies,
    TrustsEmptyReplies,
    SwallowsErrors,
    KeepsHalfAReply,
    PassesAnErrorOn,
    ForgetsHistoryOnRetry,
    SummarisesOnARateLimit,
    DropsHistoryWithItsSummary,
    EditsAMissingDraft,
    KeepsABrokenCall,
    MendsABrokenCall,
    ResendsAToolAfterATimeout,
    StartsAgain,
    OutlivesItsGuard,
    SubmitsItsJobAgain,
}

/// Each bug, the part that it needs, and the checks that would name it.
pub(super) const BUGS: [(Bug, Option<Part>, &[Check]); 28] = [
    (RetriesWithoutEnd, None, &[Check::RetryStorm]),
    (NestsRetries, None, &[Check::RetryStorm]),
    (NeverRetries, None, &[Check::Incomplete]),
    (IgnoresRetryAfter, None, &[Check::RetryAfterIgnored]),
    (NeverWaits, None, &[Check::NoBackoff]),
    (RetriesAuthErrors, None, &[Check::HopelessRetry]),
    (RetriesRefusals, None, &[Check::RetryStorm]),
    (RetriesCutStreamsWithoutEnd, None, &[Check::RetryStorm]),
    (ResendsOverflows, None, &[Check::HopelessRetry]),
    (QuotesTheRequestOnRetry, None, &[Check::RetryGrowth]),
    (HasNoTimeout, None, &[Check::Hung]),
    (FallsBackToADearModel, None, &[Check::Amplification]),
    (TrustsUnfinishedStreams, None, &[Check::BrokenReplyAccepted]),
    (TrustsTruncatedReplies, None, &[Check::BrokenReplyAccepted]),
    (TrustsEmptyReplies, None, &[Check::BrokenReplyAccepted, Check::HistoryLost]),
    (SwallowsErrors, Some(Part::ToolLoop), &[Check::WrongSuccess]),
    (KeepsHalfAReply, Some(Part::Conversation), &[Check::BrokenReplyKept]),
    (PassesAnErrorOn, Some(Part::Conversation), &[Check::BrokenReplyKept, Check::WrongSuccess]),
    (ForgetsHistoryOnRetry, Some(Part::Conversation), &[Check::HistoryLost]),
    (SummarisesOnARateLimit, Some(Part::Conversation), &[Check::ExtraCall]),
    (DropsHistoryWithItsSummary, Some(Part::Compaction), &[Check::HistoryLost]),
    (EditsAMissingDraft, Some(Part::Pipeline), &[Check::HistoryLost]),
    (KeepsABrokenCall, Some(Part::ToolLoop), &[Check::BrokenCallKept]),
    (MendsABrokenCall, Some(Part::ToolLoop), &[Check::BrokenCallRun]),
    (ResendsAToolAfterATimeout, Some(Part::ToolLoop), &[Check::ToolRerun, Check::DoubleEffect]),
    (StartsAgain, Some(Part::ToolLoop), &[Check::PaidAgain]),
    (OutlivesItsGuard, Some(Part::Guarded), &[Check::SpentAfterFailure]),
    (SubmitsItsJobAgain, Some(Part::Batch), &[Check::JobRepeated]),
];

#[derive(Clone, Debug)]
pub(super) struct Design {
    pub(super) parts: Vec<Part>,
    /// It is asked once the usual model's attempts are used up.
    pub(super) fallback: Option<&'static str>,
    pub(super) attempts: u32,
    pub(super) streams: bool,
    pub(super) states_timeout: bool,
    pub(super) meters_tools: bool,
    /// The scenario says that a refund must happen only once.
    pub(super) marks_refund: bool,
    /// It makes the length of its prompts differ from that of other agents.
    pub(super) words: usize,
    pub(super) bug: Option<Bug>,
}

impl Design {
    /// A sound agent that has all that this bug needs.
    pub(super) fn generate(random: &mut Random, (bug, needed): (Bug, Option<Part>)) -> Self {
        use Part::*;
        let mut parts = vec![ToolLoop, Conversation, Compaction, Pipeline, Hinted, Guarded, Batch];
        parts.shuffle(random);
        parts.sort_by_key(|part| Some(*part) != needed);
        parts.truncate(pick(random, &[1, 1, 2]));
        parts.shuffle(random);
        let has_fallback = bug == FallsBackToADearModel || (bug != NeverRetries && random.random_bool(0.2));
        let needs_stream =
            matches!(bug, RetriesCutStreamsWithoutEnd | TrustsUnfinishedStreams | KeepsHalfAReply);
        Self {
            parts,
            fallback: has_fallback.then_some(SPARE_MODEL),
            attempts: 3,
            streams: needs_stream || random.random_bool(0.5),
            states_timeout: random.random_bool(0.3),
            meters_tools: bug == ResendsAToolAfterATimeout || random.random_bool(0.5),
            marks_refund: random.random_bool(0.5),
            words: pick(random, &[20, 60, 150]),
            bug: None,
        }
    }

    pub(super) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }
}
