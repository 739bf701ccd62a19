//! What a Rust test says of its scenario. A refresh stores its limits, so that `--against` can take them from a commit.

use std::sync::Arc;

use super::{BUDGETS, Project};
use crate::{Budget, Error, Script};

/// What follows a scenario's name in the file that holds the budgets of its test.
pub(super) const BUDGET_FILE: &str = ".budget.txt";
const HEADING: &str =
    "# A refresh copies these limits from the scenario's Rust test, for `gate --against`. Edit them there.\n";

/// It stands in place of a scenario's file, or on top of one.
#[derive(Clone, Debug, Default)]
pub(crate) struct InCode {
    pub(crate) needs_no_file: bool,
    pub(crate) budgets: Vec<Budget>,
    pub(crate) script: Option<Script>,
}

impl Project {
    pub fn budget_file(name: &str) -> String {
        format!("{BUDGETS}/baselines/{name}{BUDGET_FILE}")
    }

    /// Stores what is written in code. Without a scenario's file, its baseline would be taken for a leftover.
    pub(crate) fn store_what_is_in_code(&self, name: &str) -> Result<(), Error> {
        let (scenario, budget) = (Self::scenario_file(name), Self::budget_file(name));
        if !self.root.join(&scenario).exists() {
            self.store_file(
                &scenario,
                "# This scenario is written in a Rust test. Limits that are added here apply too.\n",
            )?;
        }
        if self.stored_budgets(name).is_ok_and(|stored| stored == self.in_code.budgets) {
            Ok(())
        } else if self.in_code.budgets.is_empty() {
            self.remove(&budget)
        } else {
            self.store_file(&budget, &format!("{HEADING}{}", Budget::list_to_text(&self.in_code.budgets)))
        }
    }

    fn stored_budgets(&self, name: &str) -> Result<Vec<Budget>, Error> {
        Ok(self.parse(Self::budget_file(name), Budget::parse_list)?.unwrap_or_default())
    }

    /// The project as its test saw it at the last refresh of this scenario.
    pub(super) fn with_stored_budgets(&self, name: &str) -> Result<Self, Error> {
        let in_code = InCode { budgets: self.stored_budgets(name)?, ..InCode::default() };
        Ok(Self { in_code: Arc::new(in_code), ..self.clone() })
    }
}
