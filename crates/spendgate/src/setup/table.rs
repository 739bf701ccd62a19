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
        let cause = error.message.split("; ").next().unwrap_or_default();
        // A line's number would point into a text that nobody wrote.
        let message = match &error.line {
            Some((_, line)) => match method_of(line) {
                Some((place, next_step)) => format!("{what}, in {place}: {cause}; {next_step}"),
                None => format!("{what}, at {line}: {}", error.message),
            },
            None => format!("{what}: {}", error.message),
        };
        Error::of(ErrorKind::Invalid, message).caused_by(error.message)
    })
}

/// What the caller gave to make this line, and what to give instead. `None` for a line that no method writes, which
/// the caller has written as TOML.
fn method_of(line: &str) -> Option<(String, &'static str)> {
    if let Some(metric) = line.strip_prefix("[limits.").and_then(|rest| rest.strip_suffix(']')) {
        return Some((format!("its limit on {metric}"), "give a number of zero or more"));
    }
    let key = line.split_once(" = ")?.0;
    let next_step = match key {
        "times" => "give 1 or more, or call `always`",
        "call" | "amplification" | "requests_per_minute" | "tokens_per_minute" => "give 1 or more",
        "probability" => "give a number from 0 to 1",
        "from" | "until" | "duration" | "retry_after" | "delay" => "give a shorter time",
        _ => return None,
    };
    Some((format!("`{}`", if key == "from" { "after" } else { key }), next_step))
}

/// An error in what a builder holds as a whole.
pub(super) fn invalid(what: &str, why: &str) -> Error {
    Error::of(ErrorKind::Invalid, format!("{what}: {why}")).caused_by(why.to_owned())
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
