use std::path::Path;
use std::sync::Arc;

use spendgate_core::util::FileError;
use spendgate_core::util::text::printable;
use tower::BoxError;

/// A file that cannot be read or written, or a set-up that cannot work. The message says what to do.
///
/// Two errors are equal if their kinds and messages are.
///
/// ```
/// use spendgate::{ChaosLayer, ErrorKind, Fault};
///
/// let error = ChaosLayer::new(Fault::timeout().probability(1.5)).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Invalid);
/// ```
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or folder could not be read or written. The source is the [`std::io::Error`], where there was one.
    Io,
    /// A scenario, profile, script or recording does not exist.
    NotFound,
    /// A file or a builder has a value that is not allowed.
    Invalid,
    /// The parts are valid, but cannot work together, such as layers in the wrong order.
    Setup,
}

impl Error {
    /// Returns what sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn of(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()), source: None }
    }

    pub(crate) fn caused_by(self, source: impl Into<BoxError>) -> Self {
        Self { source: Some(Arc::from(source.into())), ..self }
    }

    /// Makes the error for a set-up that cannot work.
    #[doc(hidden)]
    pub fn new(message: impl AsRef<str>) -> Self {
        Error::of(ErrorKind::Setup, message)
    }

    /// Makes the error for a mistake in a file.
    #[doc(hidden)]
    pub fn in_file(file: impl AsRef<Path>, error: &FileError) -> Error {
        let message = error.in_file(&printable(&file.as_ref().to_string_lossy()));
        Error { kind: ErrorKind::Invalid, message, source: None }.caused_by(printable(&error.message))
    }

    /// Says which version of a file the error is in.
    #[doc(hidden)]
    pub fn within(self, version: &str) -> Error {
        Error { message: format!("in {}: {}", printable(version), self.message), ..self }
    }

    /// Makes the error for a failed file operation. `doing` is a verb, such as `read`.
    #[doc(hidden)]
    pub fn io(doing: &str, file: impl AsRef<Path>, error: std::io::Error) -> Error {
        let hint = match error.kind() {
            std::io::ErrorKind::InvalidData => "; save it as UTF-8",
            _ => "",
        };
        let message = format!("cannot {doing} {}: {error}{hint}", file.as_ref().display());
        Error::of(ErrorKind::Io, message).caused_by(error)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// Shows the message as people read it, since a test that returns an error prints this form.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for Error {}
