//! Names a removed value after the variable that holds it, so that a later run can look it up.

use std::sync::Arc;

use super::Scrubber;

/// The key that a replay gives an agent in place of a provider's.
pub const DUMMY_KEY: &str = "sk-spendgate-dummy-key-for-replay";

impl Scrubber {
    /// Adds a variable that the agent can read. Of two with the same name or the same value, the later one counts.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        self.add_if_credential(name, value);
        let is_a_label = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_a_label && !value.is_empty() {
            self.hide_variable(name);
            Arc::make_mut(&mut self.variables).push((name.to_owned(), value.to_owned()));
        }
    }

    /// Keeps a variable that the agent cannot read out of replayed answers. Its value is still removed.
    pub fn hide_variable(&mut self, name: &str) {
        Arc::make_mut(&mut self.variables).retain(|(known, _)| known != name);
    }

    /// The names and values of the variables that the agent can read.
    pub fn variables(&self) -> &[(String, String)] {
        &self.variables
    }

    /// Returns the name of the variable that has this value. A credential within a variable, such as the password in
    /// an address, is named like `DATABASE_URL.1`.
    pub(crate) fn label_of(&self, value: &str) -> Option<String> {
        let mut holders = self.variables.iter().rev().filter(|(_, whole)| whole.contains(value));
        let equal = holders.clone().find(|(_, whole)| whole == value).map(|(name, _)| name.clone());
        equal.or_else(|| {
            holders.find_map(|(name, whole)| {
                Some(format!("{name}.{}", parts(whole).position(|part| part == value)? + 1))
            })
        })
    }

    /// Returns the value that [`Self::label_of`] would give this label in this run.
    pub(crate) fn value_of(&self, label: &str) -> Option<&str> {
        let variable =
            |name| self.variables.iter().find(|(known, _)| known == name).map(|(_, value)| &**value);
        match label.split_once('.') {
            Some((name, number)) => parts(variable(name)?).nth(number.parse::<usize>().ok()?.checked_sub(1)?),
            None => variable(label),
        }
    }
}

/// Returns the credentials within a value, as every run would find them.
fn parts(value: &str) -> impl Iterator<Item = &str> {
    Scrubber::default().find(value).into_iter().map(|place| &value[place])
}
