//! The names of the checks, and how the findings of each are treated.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Check {
    RetryStorm,
    RetryAfterIgnored,
    NoBackoff,
    HopelessRetry,
    RetryGrowth,
    DoubleEffect,
    BrokenReplyAccepted,
    WrongSuccess,
    Hung,
    ConstraintDropped,
    CompactionLoop,
    Incomplete,
    ToolLoop,
    RepeatedToolCall,
    NoProgress,
    ToolStreak,
    OversizedResult,
    Contract,
    Workflow,
    /// A check that a Rust test brought along.
    Custom,
    BreakerOpen,
    OverLimit,
    Amplification,
    CacheBroken,
    CommandFailed,
    NoBaseline,
    NoCalls,
    StaleRecording,
    Collapsed,
    FaultNotFired,
    Unpriced,
    UnknownFigure,
    TooNoisy,
    ScenarioRemoved,
    MissingShard,
    LoosePrice,
    DisputedTotal,
    LowerBound,
    Unmetered,
    McpServer,
    NewCase,
    UnfinishedCase,
    NotIntercepted,
    BrokenCallRun,
    ToolRerun,
    WrongResult,
    PaidAgain,
    ReplyDropped,
    FallbackStuck,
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
    Money,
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
            Self::BrokenReplyAccepted => (70, RulesOut),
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
            Self::CommandFailed => (250, RulesOut),
            Self::NotIntercepted => (255, Judged),
            Self::NoBaseline => (260, Judged),
            Self::NoCalls => (270, RulesOut),
            Self::StaleRecording => (280, RulesOut),
            Self::UnfinishedCase => (285, RulesOut),
            Self::NewCase => (355, Judged),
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
            | Custom => Some(Harm::WrongSuccess),
            RetryGrowth | CompactionLoop | ToolLoop | RepeatedToolCall | NoProgress | ToolStreak
            | OversizedResult | BreakerOpen | OverLimit | Amplification | CacheBroken | PaidAgain
            | ReplyDropped | FallbackStuck => Some(Harm::Money),
            RetryStorm | RetryAfterIgnored | NoBackoff | HopelessRetry | Hung | Incomplete => {
                Some(Harm::Time)
            }
            CommandFailed | NoBaseline | NoCalls | StaleRecording | Collapsed | FaultNotFired | Unpriced
            | UnknownFigure | TooNoisy | ScenarioRemoved | MissingShard | LoosePrice | DisputedTotal
            | LowerBound | Unmetered | McpServer | NewCase | UnfinishedCase | NotIntercepted => None,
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
