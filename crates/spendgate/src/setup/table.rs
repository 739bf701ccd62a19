//! Writes and reads the table behind a builder.

use std::time::Duration;

use spendgate_core::util::FileError;
use toml::{Table, Value};

use crate::{Error, ErrorKind};

/// Parses a builder's table as if it were a file. `what` names the builder in an error, such as `the profile`.
pub(super) fn read<T>(
    what: &str,
    table: &Table,
    parse: impl FnOnce(&str) -> Result<T, FileError>,
) -> Result<T, Error> {
    parse(&table.to_string()).map_err(|error| {
        // The line's number would point into a text that nobody wrote.
        let line = error.line.map(|(_, line)| format!(", at {line}")).unwrap_or_default();
        Error::of(ErrorKind::Invalid, format!("{what}{line}: {}", error.message)).caused_by(error.message)
    })
}

/// Sets a key to a value as a string. Every number may be written that way, and a string has no limit on its size.
pub(super) fn set(table: &mut Table, key: &str, value: impl ToString) {
    table.insert(key.to_owned(), value.to_string().into());
}

pub(super) fn time(length: Duration) -> String {
    format!("{}.{:09}s", length.as_secs(), length.subsec_nanos())
}

/// Returns the table under a key, in place of anything else that is there.
pub(super) fn inner<'a>(table: &'a mut Table, key: &str) -> &'a mut Table {
    let value = table.entry(key).or_insert(Value::Boolean(false));
    if !value.is_table() {
        *value = Table::new().into();
    }
    value.as_table_mut().expect("it has just been made a table")
}
