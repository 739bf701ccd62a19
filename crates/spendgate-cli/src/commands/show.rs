use clap::Args;
use spendgate::{Error, Verdict};
use spendgate_core::Pricing;
use spendgate_core::budget::Selection;
use spendgate_core::report::Conversation;

use super::scenarios;
use crate::options::{self, CaseFlags};
use crate::output;

/// Print a scenario's recording as a conversation, with each block's tokens and cost
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate show refund                              every call, with long texts cut short
  spendgate show tests --case test_refund --call 2   one request, whole")]
pub(crate) struct Show {
    /// The name of a file in budgets/, without .toml
    #[arg(value_name = "SCENARIO")]
    name: String,
    #[command(flatten)]
    cases: CaseFlags,
    /// Print only this call, with the whole of each block
    #[arg(long, value_name = "N")]
    call: Option<u32>,
}

impl Show {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let (project, name) = (options::current_project()?, options::scenario_names(&[self.name]).remove(0));
        project.scenario(&name)?;
        let failed = |why: String| Error::new(format!("cannot show {name}: {why}"));
        let (ledger, date) = scenarios::stored_requests(&project, &name)?.map_err(failed)?;
        let conversation = Conversation {
            ledger: &ledger,
            pricing: Pricing { book: &project.prices, date },
            scrubber: &project.own_scrubber(),
            cases: &Selection::Patterns(self.cases.patterns),
            call: self.call,
        };
        output::to_stdout(conversation.text().map_err(failed)?);
        Ok(Verdict::Pass)
    }
}
