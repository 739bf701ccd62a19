//! The names of the checks, and how the findings of each are treated.

#![warn(missing_docs)]

use serde::{Deserialize, Serialize};

/// What a [`Finding`](super::Finding) is about. It displays as its name in reports, such as `retry-storm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    /// One call was retried more often than `retries` allows.
    RetryStorm,
    /// A request was resent before the wait that was asked for had passed.
    RetryAfterIgnored,
    /// The waits after transient errors did not grow.
    NoBackoff,
    /// A request was resent after an error that resending cannot cure, such as a bad key.
    HopelessRetry,
    /// A retry was much larger than the first try.
    RetryGrowth,
    /// A tool with `once = true` had its effect twice with the same arguments.
    DoubleEffect,
    /// A reply was visibly cut, empty or unfinished, and the agent used it and reported success.
    BrokenReplyAccepted,
    /// The agent reported success, but `verify` failed or its last call got no answer.
    WrongSuccess,
    /// Under a fault, the scenario's `timeout` passed, or the agent would wait too long for a silent provider.
    Hung,
    /// A pinned text went missing from a conversation, or was never sent.
    ConstraintDropped,
    /// The history was compacted too often, or again and again to little effect.
    CompactionLoop,
    /// The agent gave up, though the profile expects completion or it had met only one rate limit.
    Incomplete,
    /// A cycle of tool calls went round too often with the same results.
    ToolLoop,
    /// One tool call got the same result too often, with nothing new in between.
    RepeatedToolCall,
    /// Too many turns brought nothing new.
    NoProgress,
    /// One tool was called in too many turns running.
    ToolStreak,
    /// A tool result or error that is too large entered the context whole.
    OversizedResult,
    /// A tool's arguments, result or error broke their JSON Schema.
    Contract,
    /// The run did not keep to the scenario's `workflow` rules.
    Workflow,
    /// A check that a Rust test brought along failed.
    Custom,
    /// A cap refused a request, or a reply passed a cap.
    BreakerOpen,
    /// A metric is over its limit.
    OverLimit,
    /// Under chaos, requests, tokens or cost grew to too many times the baseline.
    Amplification,
    /// A prompt differed from the cached one before it, and lost part of the cache.
    CacheBroken,
    /// With no fault, the command, `verify` or `setup` failed or timed out.
    CommandFailed,
    /// The scenario has no baseline.
    NoBaseline,
    /// No model call was seen, or none was answered.
    NoCalls,
    /// The requests differ from the recording so much that a replay cannot know the cost.
    StaleRecording,
    /// A live run made under half of the baseline's requests, or the cases that are gone had most of its
    /// cost.
    Collapsed,
    /// No fault of a profile fired in any of its runs.
    FaultNotFired,
    /// A model has no price.
    Unpriced,
    /// A limit is on a figure that is unknown or a lower bound, or on an agent that was not seen.
    UnknownFigure,
    /// A case costs far more in too few live runs to tell whether that is chance.
    TooNoisy,
    /// The commit given to `--against` has a scenario that the working tree lacks.
    ScenarioRemoved,
    /// A merged report lacks a part of a divided job.
    MissingShard,
    /// The price row only resembles the model's name, or has no rate for a tier or fee that was used.
    LoosePrice,
    /// The provider's total is not the sum of its counts.
    DisputedTotal,
    /// Some of the spend is missing from the records, as in an incomplete transcript.
    LowerBound,
    /// A request other than a lookup went to an endpoint that spendgate does not know.
    Unmetered,
    /// An MCP server was absent, died, hung or printed a stray line.
    McpServer,
    /// A case has no baseline yet.
    NewCase,
    /// A case did not run to its end.
    UnfinishedCase,
    /// The model is told something new, and a replay cannot know what it would do.
    ChangedPrompt,
    /// A tool that worked when the case was stored now gives an error.
    ToolFailed,
    /// The provider gave an error in the place of an answer, so the figures are not those of the whole task.
    ProviderError,
    /// A client refused the run's certificate, or ignores `HTTPS_PROXY`.
    NotIntercepted,
    /// A process went round the proxy to a model's host or an upstream, or could have done so unseen.
    DirectCall,
    /// A sweep was stopped, since it would have repeated real calls to a host that the scenario does not list.
    UnlistedHost,
    /// A tool ran on arguments that a fault had broken.
    BrokenCallRun,
    /// After a fault, a tool ran more often than in the undisturbed run.
    ToolRerun,
    /// Every model call was answered in the end, and a test of the suite still failed.
    WrongResult,
    /// After a fault the agent paid again for calls that had been answered.
    PaidAgain,
    /// The agent left a reply that was on its way and asked again, so both were billed.
    ReplyDropped,
    /// The agent kept to a dearer fallback model after the fault had passed.
    FallbackStuck,
    /// After a fault, a request lacks earlier messages that the undisturbed run passes on.
    HistoryLost,
    /// A later request has a part of a failed attempt, or an error, as if the model had said it.
    BrokenReplyKept,
    /// Arguments that a fault had broken were sent back in the history.
    BrokenCallKept,
    /// After a fault the agent made a call that the undisturbed run does not, such as a needless summary.
    ExtraCall,
    /// After a fault, a job such as a batch was submitted more often than in the undisturbed run.
    JobRepeated,
    /// The agent began more calls after the one that made it give up.
    SpentAfterFailure,
    /// After a fault the agent left its recording, so its outcome and its cost are not known.
    NotJudged,
    /// Under a fault, the agent makes more attempts than its baseline, costs more or has a new finding.
    WorseUnderFaults,
}

/// What a finding costs, from the worst to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Harm {
    /// Something was done to the world that should not have been.
    WrongEffect,
    /// The agent reported a success that was none.
    WrongSuccess,
    /// More was spent than the task needed.
    Money,
    /// Time was lost, in retrying, hanging or giving up.
    Time,
}

/// What a refresh does with a check's findings.
#[derive(Clone, Copy, PartialEq, Eq)]
enum InRefresh {
    /// As any run does.
    Judged,
    /// They are stored with the baseline, and from then on fail only if they grow.
    Accepted,
    /// The run's figures are not those of the whole task, so no setting makes it fit to be stored.
    RulesOut,
}

impl Check {
    /// Its rank, and its treatment in a refresh.
    fn treatment(self) -> (u16, InRefresh) {
        use InRefresh::{Accepted, Judged, RulesOut};
        match self {
            Self::RetryStorm => (10, Judged),
            Self::RetryAfterIgnored => (20, Judged),
            Self::NoBackoff => (30, Judged),
            Self::HopelessRetry => (40, Judged),
            Self::RetryGrowth => (50, Judged),
            Self::DoubleEffect => (60, Judged),
            Self::BrokenCallRun => (55, RulesOut),
            Self::ToolRerun => (65, Judged),
            Self::WrongResult => (85, RulesOut),
            Self::FallbackStuck => (232, Judged),
            Self::PaidAgain => (234, Judged),
            Self::ReplyDropped => (236, Judged),
            Self::JobRepeated => (233, Judged),
            Self::ExtraCall => (235, Judged),
            Self::SpentAfterFailure => (237, Judged),
            Self::WorseUnderFaults => (231, Judged),
            Self::NotJudged => (305, Judged),
            Self::BrokenReplyAccepted => (70, RulesOut),
            Self::BrokenReplyKept => (72, Judged),
            Self::HistoryLost => (74, Judged),
            Self::BrokenCallKept => (125, Judged),
            Self::WrongSuccess => (80, RulesOut),
            Self::Hung => (90, RulesOut),
            Self::ConstraintDropped => (100, Judged),
            Self::CompactionLoop => (110, Judged),
            Self::Incomplete => (120, RulesOut),
            Self::ToolLoop => (130, Accepted),
            Self::RepeatedToolCall => (140, Accepted),
            Self::NoProgress => (150, Accepted),
            Self::ToolStreak => (160, Accepted),
            Self::OversizedResult => (170, Accepted),
            Self::Contract => (180, Accepted),
            Self::Workflow => (190, Judged),
            Self::Custom => (200, Judged),
            Self::BreakerOpen => (210, RulesOut),
            Self::OverLimit => (220, Judged),
            Self::Amplification => (230, Judged),
            Self::CacheBroken => (240, Accepted),
            Self::DirectCall => (245, Judged),
            Self::CommandFailed => (250, RulesOut),
            Self::NotIntercepted => (255, Judged),
            Self::UnlistedHost => (257, Judged),
            Self::NoBaseline => (260, Judged),
            Self::NoCalls => (270, RulesOut),
            Self::StaleRecording => (280, RulesOut),
            Self::UnfinishedCase => (285, RulesOut),
            Self::NewCase => (355, Judged),
            Self::ToolFailed => (275, Judged),
            Self::ChangedPrompt => (282, Judged),
            Self::ProviderError => (277, Judged),
            Self::Collapsed => (290, Judged),
            Self::FaultNotFired => (300, Judged),
            Self::Unpriced => (310, Judged),
            Self::UnknownFigure => (320, Judged),
            Self::TooNoisy => (330, Judged),
            Self::ScenarioRemoved => (340, Judged),
            Self::MissingShard => (350, Judged),
            Self::LoosePrice => (360, Judged),
            Self::DisputedTotal => (370, Judged),
            Self::LowerBound => (380, Judged),
            Self::Unmetered => (390, Judged),
            Self::McpServer => (400, Judged),
        }
    }

    /// The usual harm of what it finds. `None` for a check on whether there is enough to judge by.
    pub(crate) fn harm(self) -> Option<Harm> {
        use Check::*;
        match self {
            BrokenCallRun | DoubleEffect | ToolRerun => Some(Harm::WrongEffect),
            BrokenReplyAccepted | WrongSuccess | WrongResult | ConstraintDropped | Contract | Workflow
            | Custom | HistoryLost | BrokenReplyKept => Some(Harm::WrongSuccess),
            RetryGrowth | CompactionLoop | ToolLoop | RepeatedToolCall | NoProgress | ToolStreak
            | OversizedResult | BreakerOpen | OverLimit | Amplification | CacheBroken | PaidAgain
            | ReplyDropped | FallbackStuck | ExtraCall | JobRepeated | SpentAfterFailure
            | WorseUnderFaults => Some(Harm::Money),
            RetryStorm | RetryAfterIgnored | NoBackoff | HopelessRetry | Hung | Incomplete
            | BrokenCallKept => Some(Harm::Time),
            CommandFailed | NoBaseline | NoCalls | StaleRecording | Collapsed | FaultNotFired | Unpriced
            | UnknownFigure | TooNoisy | ScenarioRemoved | MissingShard | LoosePrice | DisputedTotal
            | LowerBound | UnlistedHost | Unmetered | McpServer | NewCase | UnfinishedCase
            | NotIntercepted | DirectCall | ChangedPrompt | ToolFailed | ProviderError | NotJudged => None,
        }
    }

    /// Among findings of one severity and harm, the lowest rank is shown first: a cause before what follows from it.
    pub(crate) fn rank(self) -> u16 {
        self.treatment().0
    }

    /// Whether a refresh accepts what it finds, after which it fails only on growth.
    pub(crate) fn can_be_accepted(self) -> bool {
        self.treatment().1 == InRefresh::Accepted
    }

    /// Whether it means that the run's figures are not those of the whole task.
    pub(crate) fn rules_out_a_baseline(self) -> bool {
        self.treatment().1 == InRefresh::RulesOut
    }
}
