//! The names of the faults, and what a record needs to know of them.

use serde::{Deserialize, Serialize};

use super::FailureKind;

/// Declares the faults and the list of them together, so that no sweep can leave one out.
macro_rules! fault_kinds {
    ($($name:ident => $effect:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum FaultKind {
            $($name,)*
        }

        impl FaultKind {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            fn effect(self) -> Effect {
                match self {
                    $(Self::$name => Effect::$effect,)*
                }
            }
        }
    };
}

fault_kinds! {
    RateLimit => Request,
    QuotaExhausted => Request,
    Overloaded => Request,
    ServerError => Request,
    AuthError => Request,
    ContextOverflow => Request,
    BadGateway => Request,
    ConnectionReset => Request,
    Latency => Request,
    Timeout => Request,
    MalformedJson => Request,
    StreamCut => Stream,
    StreamEarlyEnd => Stream,
    StreamStall => Stream,
    StreamError => Stream,
    EmptyReply => Content,
    TruncatedReply => Content,
    GarbledText => Content,
    Refusal => Content,
    MalformedToolArgs => Content,
    UnknownTool => Content,
    RepeatToolCall => Content,
    Kill => Request,
    ToolError => ToolCall,
    ToolRateLimit => ToolCall,
    ToolTimeout => ToolCall,
    ToolCrash => ToolCall,
    ToolMalformedJson => ToolResult,
    ToolEmpty => ToolResult,
    ToolWrongShape => ToolResult,
    ToolOversized => ToolResult,
}

/// What a fault acts on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// A model request as a whole: it is refused, late, lost or unreadable.
    Request,
    Stream,
    /// What a well-formed reply says.
    Content,
    /// A tool call as a whole.
    ToolCall,
    /// What a tool gave.
    ToolResult,
}

/// One of the ways in which a tool fault can strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Variant {
    /// The tool never runs.
    BeforeEffect,
    /// The tool runs, and its result is lost.
    AfterEffect,
    ObjectForArray,
    MissingField,
    WrongType,
    Null,
    ExtraField,
}

/// A rule's turn at one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strike {
    /// The attempt's index in the ledger.
    pub record: usize,
    /// The rule's index in the profile. `None` for its quota.
    pub rule: Option<usize>,
    /// False where the fault cannot apply, such as a stream fault on a plain request.
    pub applied: bool,
}

impl FaultKind {
    /// Whether it strikes a tool call. Any other strikes a model request.
    #[doc(hidden)]
    pub fn strikes_tools(self) -> bool {
        match self.effect() {
            Effect::ToolCall | Effect::ToolResult => true,
            Effect::Request | Effect::Stream | Effect::Content => false,
        }
    }

    /// Whether it lets a tool run, and changes what the tool gave.
    #[doc(hidden)]
    pub fn changes_result(self) -> bool {
        self.effect() == Effect::ToolResult
    }

    /// The ways in which it can strike, if there is more than one. The default comes first.
    #[doc(hidden)]
    pub fn variants(self) -> &'static [Variant] {
        use Variant::*;
        match self {
            Self::ToolTimeout | Self::ToolCrash => &[AfterEffect, BeforeEffect],
            Self::ToolWrongShape => &[ObjectForArray, MissingField, WrongType, Null, ExtraField],
            _ => &[],
        }
    }

    /// Its name, such as `tool-timeout (after-effect)`.
    #[doc(hidden)]
    pub fn with_variant(self, variant: Option<Variant>) -> String {
        variant.map_or_else(|| self.to_string(), |variant| format!("{self} ({variant})"))
    }

    /// The error that the provider answers with, for a fault that is one.
    #[doc(hidden)]
    pub fn provider_error(self) -> Option<FailureKind> {
        match self {
            Self::RateLimit => Some(FailureKind::RateLimit),
            Self::QuotaExhausted => Some(FailureKind::Quota),
            Self::Overloaded => Some(FailureKind::Overloaded),
            Self::ServerError => Some(FailureKind::Server),
            Self::AuthError => Some(FailureKind::Auth),
            Self::ContextOverflow => Some(FailureKind::ContextOverflow),
            _ => None,
        }
    }

    #[doc(hidden)]
    pub fn needs_stream(self) -> bool {
        self.effect() == Effect::Stream
    }

    /// Whether it leaves a reply well-formed, and changes what it says.
    #[doc(hidden)]
    pub fn changes_content(self) -> bool {
        self.effect() == Effect::Content
    }

    /// Whether the reply that it leaves shows on the wire that it is not whole.
    pub(crate) fn visibly_breaks_reply(self) -> bool {
        (self.needs_stream() && self != Self::StreamStall)
            || matches!(self, Self::MalformedJson | Self::EmptyReply | Self::TruncatedReply)
    }
}
