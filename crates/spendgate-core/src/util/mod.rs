//! Helpers that know nothing of agents: digests, text, token counts, statistics, secrets, file syntax and JSON Schema.

pub(crate) mod diff;
mod digest;
mod folder;
mod memo;
mod schema;
mod secret;
pub(crate) mod stats;
mod syntax;
pub mod text;
mod tokens;
pub mod weight;
#[cfg(feature = "schemars")]
pub(crate) mod written;

pub use self::digest::Digest;
pub use self::folder::{WORKING_FOLDER, replace_folder};
pub use self::memo::Memo;
pub(crate) use self::schema::{ARGUMENT_KEYS, RESULT_KEYS, Schema, argument_names};
pub use self::secret::placeholder::REDACTED;
pub use self::secret::{
    DUMMY_KEY, Scrubber, SecretRules, is_blanked_out, labels_a_credential, names_a_credential,
};
pub(crate) use self::secret::{placeholder, without_logprobs};
pub use self::syntax::{FileError, from_toml, is_lfs_pointer, parse_duration};
pub(crate) use self::syntax::{
    Scalar, check_format, duration, is_default, keyword, one_or_many, switch, whole_number,
};
pub(crate) use self::tokens::TextSize;
