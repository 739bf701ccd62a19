//! The names of the faults, and what a record needs to know of them.

use serde::{Deserialize, Serialize};

use super::FailureKind;

/// Declares the faults and the list of them together, so that no sweep can leave one out.
macro_rules! fault_kinds {
    ($($(#[$doc:meta])* $name:ident => $effect:ident,)*) => {
        /// A fault that chaos can inject into a model request or a tool call.
        #[warn(missing_docs)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        #[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
        pub enum FaultKind {
            $($(#[$doc])* $name,)*
        }

        #[warn(missing_docs)]
        impl FaultKind {
            /// Every fault.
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
    /// Status 429, with a wait to obey.
    RateLimit => Request,
    /// The provider's error for an account with no money.
    QuotaExhausted => Request,
    /// Status 503 or 529.
    Overloaded => Request,
    /// Status 500.
    ServerError => Request,
    /// The provider's error for a bad key.
    AuthError => Request,
    /// The provider's error for a prompt that is too long.
    ContextOverflow => Request,
    /// Status 502, as an HTML page.
    BadGateway => Request,
    /// The connection is closed, and nothing is billed.
    ConnectionReset => Request,
    /// The reply comes after a silence.
    Latency => Request,
    /// A silence, then a closed connection. The request is billed.
    Timeout => Request,
    /// Status 200, with half a body or half an event.
    MalformedJson => Request,
    /// The connection breaks in mid-stream.
    StreamCut => Stream,
    /// The stream ends cleanly, but early.
    StreamEarlyEnd => Stream,
    /// A silence in mid-stream.
    StreamStall => Stream,
    /// The provider's error event, in a stream.
    StreamError => Stream,
    /// A normal ending, with no content.
    EmptyReply => Content,
    /// Half of the last text or tool call, stopped by the output cap.
    TruncatedReply => Content,
    /// Text that falls into debris.
    GarbledText => Content,
    /// The model's refusal, in its provider's form.
    Refusal => Content,
    /// A tool call whose arguments are cut short.
    MalformedToolArgs => Content,
    /// A call of a tool that does not exist.
    UnknownTool => Content,
    /// The previous tool call again.
    RepeatToolCall => Content,
    /// The agent's process tree is killed, and started again in the same folder.
    Kill => Request,
    /// The tool does not run, and the agent gets an error result.
    ToolError => ToolCall,
    /// The tool does not run, and the agent is told to wait.
    ToolRateLimit => ToolCall,
    /// The tool call times out, before or after the tool has had its effect.
    ToolTimeout => ToolCall,
    /// The tool crashes, before or after it has had its effect.
    ToolCrash => ToolCall,
    /// The tool runs, and the agent gets the first half of its result.
    ToolMalformedJson => ToolResult,
    /// The tool runs, and the agent gets an empty result.
    ToolEmpty => ToolResult,
    /// The tool runs, and the agent gets its result with one thing wrong, as the [`Variant`] says.
    ToolWrongShape => ToolResult,
    /// The tool runs, and its result is padded to a great size.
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
#[warn(missing_docs)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Variant {
    /// The tool never runs.
    BeforeEffect,
    /// The tool runs, and its result is lost.
    AfterEffect,
    /// An array in the result becomes its first object, or is wrapped in an object.
    ObjectForArray,
    /// A field is removed from the result.
    MissingField,
    /// A string in the result becomes a number, or a number or a boolean becomes a string.
    WrongType,
    /// A value in the result becomes `null`.
    Null,
    /// An object in the result gets a field that was not expected.
    ExtraField,
}

/// Records that a rule selected an attempt, and whether its fault could be applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Injection {
    /// The attempt's index in the ledger.
    pub record: usize,
    /// The rule's index in the profile. `None` for its quota.
    pub rule: Option<usize>,
    /// False where the fault cannot apply, such as a stream fault on a plain request.
    pub applied: bool,
}

#[warn(missing_docs)]
impl FaultKind {
    /// Whether it strikes a tool call. Any other strikes a model request.
    #[doc(hidden)]
    pub fn strikes_tools(self) -> bool {
        match self.effect() {
            Effect::ToolCall | Effect::ToolResult => true,
            Effect::Request | Effect::Stream | Effect::Content => false,
        }
    }

    /// Whether the reply that it leaves shows on the wire that it is not whole.
    pub(crate) fn visibly_breaks_reply(self) -> bool {
        (self.needs_stream() && self != Self::StreamStall)
            || matches!(self, Self::MalformedJson | Self::EmptyReply | Self::TruncatedReply)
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
}
