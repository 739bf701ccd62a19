use std::path::Path;

use spendgate_core::util::FileError;
use spendgate_core::util::text::printable;

/// A file that cannot be read or written, or a set-up that cannot work. The message says what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    #[doc(hidden)]
    pub fn new(message: impl AsRef<str>) -> Self {
        Self(printable(message.as_ref()))
    }

    #[doc(hidden)]
    pub fn in_file(file: impl AsRef<Path>, error: &FileError) -> Self {
        Self(error.in_file(&printable(&file.as_ref().to_string_lossy())))
    }

    /// Says which version of a file the error is in.
    #[doc(hidden)]
    pub fn within(self, version: &str) -> Self {
        Self(format!("in {}: {}", printable(version), self.0))
    }

    /// `doing` is a verb, such as `read`.
    #[doc(hidden)]
    pub fn io(doing: &str, file: impl AsRef<Path>, error: &std::io::Error) -> Self {
        let hint = match error.kind() {
            std::io::ErrorKind::InvalidData => "; save it as UTF-8",
            _ => "",
        };
        Self::new(format!("cannot {doing} {}: {error}{hint}", file.as_ref().display()))
    }
}
