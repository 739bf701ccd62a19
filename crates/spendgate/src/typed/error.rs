use std::time::Duration;

use spendgate_core::{Failure, FailureKind};

/// Why a model request failed, in no provider's words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModelError {
    /// The provider had too many requests. Nothing was billed.
    #[error("the model is rate limited")]
    RateLimited {
        /// The wait that the provider asked for. An injected rate limit always names one.
        retry_after: Option<Duration>,
    },
    /// No reply came in time. It may have been billed.
    #[error("the model did not answer in time")]
    TimedOut,
    /// A reply came and was billed, but cannot be read.
    #[error("the model's reply is malformed")]
    Malformed,
    /// No connection was made, or it broke before the provider began. Nothing was billed.
    #[error("the provider cannot be reached")]
    Unreachable,
    /// The provider has no capacity for now.
    #[error("the provider is overloaded")]
    Overloaded,
    /// The provider, or a gateway before it, had an error of its own.
    #[error("the provider had an error")]
    Server,
    /// The key is wrong. Retrying cannot help.
    #[error("the provider refused the key")]
    Auth,
    /// The account has run out of money. Retrying cannot help.
    #[error("the account's quota is used up")]
    Quota,
    /// The prompt does not fit the model's window.
    #[error("the prompt is too long for the model")]
    ContextOverflow,
    /// The provider would not take the request as it is.
    #[error("the provider refused the request")]
    BadRequest,
    /// spendgate would not let the request through, for this reason. The agent must stop.
    #[error("spendgate: {0}")]
    Refused(String),
}

impl ModelError {
    pub(crate) fn of(failure: &Failure) -> Self {
        match failure.kind {
            FailureKind::RateLimit => Self::RateLimited { retry_after: failure.retry_after },
            FailureKind::Quota => Self::Quota,
            FailureKind::Overloaded => Self::Overloaded,
            FailureKind::Auth => Self::Auth,
            FailureKind::ContextOverflow => Self::ContextOverflow,
            FailureKind::BadRequest => Self::BadRequest,
            FailureKind::Broken => Self::Malformed,
            _ => Self::Server,
        }
    }

    /// Returns the HTTP status that stands for this error or, if a provider would send none, the ledger's kind of
    /// failure.
    pub(crate) fn status(&self) -> Result<u16, FailureKind> {
        match self {
            Self::RateLimited { .. } => Ok(429),
            Self::Overloaded => Ok(503),
            Self::Server => Ok(500),
            Self::Auth => Ok(401),
            Self::Quota => Ok(402),
            Self::ContextOverflow => Ok(413),
            Self::BadRequest | Self::Refused(_) => Ok(400),
            Self::TimedOut => Err(FailureKind::Cut),
            Self::Malformed => Err(FailureKind::Broken),
            Self::Unreachable => Err(FailureKind::Unreachable),
        }
    }
}
