use clap::Args;
use spendgate::internal::Project;
use spendgate::{Error, Verdict};
use spendgate_core::Pricing;
use spendgate_core::report::Changes;
use spendgate_core::util::text::printable;

use super::against::Commit;
use crate::{options, output};

/// Show what changed in the stored prompts, tools, options and figures since a commit
#[derive(Args, Debug)]
#[command(after_help = "Example:\n  spendgate baseline refresh && spendgate diff origin/main")]
pub(crate) struct Diff {
    /// The commit to compare the working tree's budgets/ with
    #[arg(value_name = "GIT_REF")]
    reference: String,
    /// Names of files in budgets/, without .toml [default: all]
    #[arg(value_name = "SCENARIO")]
    names: Vec<String>,
}

impl Diff {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let (project, reference) = (options::current_project()?, printable(&self.reference));
        let commit = Commit::read(&project, &self.reference)?;
        let then = commit.project.scenario_names()?;
        if then.is_empty() {
            return Err(Error::new(format!(
                "`{reference}` has no project, so there is nothing to compare with; name a commit that has budgets/, which `spendgate history` lists"
            )));
        }
        let mut names = options::scenario_names(&self.names);
        for name in names.iter().filter(|name| !then.contains(name)) {
            project.scenario(name)?;
        }
        if names.is_empty() {
            names = options::scenario_names(&[project.scenario_names()?, then].concat());
        }
        let changes =
            names.iter().filter_map(|name| self.changes(name, &commit.project, &project).transpose());
        let changes = changes.collect::<Result<Vec<_>, _>>()?;
        output::to_stdout(match changes.is_empty() {
            true => format!(
                "Nothing that is stored has changed since {reference}. A change to the code is stored by `spendgate baseline refresh`."
            ),
            false => changes.join("\n\n"),
        });
        Ok(Verdict::Pass)
    }

    fn changes(&self, name: &str, earlier: &Project, project: &Project) -> Result<Option<String>, Error> {
        let (folder, reference) = (project.root.to_string_lossy(), printable(&self.reference));
        let then = earlier.stored(name, &folder).map_err(|error| error.within(&reference))?;
        let masks = project.scenario(name).map(|scenario| scenario.masks).unwrap_or_default();
        let now = project.stored(name, &folder)?;
        Ok(match (then.priced_at(), now.priced_at()) {
            (Some(_), Some(date)) => {
                let pricing = Pricing { book: &project.prices, date };
                Changes {
                    name,
                    versions: [&then, &now],
                    masks: &masks,
                    pricing,
                    scrubber: &project.own_scrubber(),
                }
                .text()
            }
            (None, Some(_)) => Some(format!(
                "Scenario {name} has no baseline in {reference}. To read it: spendgate show {name}"
            )),
            (Some(_), None) => Some(format!("Scenario {name} has a baseline in {reference}, and none now.")),
            (None, None) => None,
        })
    }
}
