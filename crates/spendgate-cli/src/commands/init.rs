use clap::{Args, ValueEnum};
use spendgate::internal::{Project, check_name, write_atomically};
use spendgate::{Error, Verdict};
use spendgate_core::util::text::printable;

use super::workflows;
use crate::{options, output};

/// Write a scenario for a command, or the workflows for CI
#[derive(Args, Debug)]
#[command(after_help = "\
Examples:
  spendgate init refund -- python3 agent.py \"Refund order A1\"
  spendgate init --ci github --install-from git+URL@COMMIT
  spendgate init --ci github --live --install-from git+URL@COMMIT")]
pub(crate) struct Init {
    /// The scenario's name
    #[arg(required_unless_present = "ci", requires = "command")]
    name: Option<String>,
    /// The agent's command
    #[arg(last = true, requires = "name")]
    command: Vec<String>,
    /// Write workflows for the pull request gate, nightly chaos and baseline refresh
    #[arg(long, value_name = "SERVICE", ignore_case = true)]
    ci: Option<Service>,
    /// Where CI gets spendgate: a wheel's path or URL, or git+URL@COMMIT [default: the commit in Cargo.lock]
    #[arg(long, value_name = "SOURCE", requires = "ci")]
    install_from: Option<String>,
    /// Also have CI pay for live runs: of a pull request's changed prompts, and nightly to catch drift
    #[arg(long, requires = "ci")]
    live: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Service {
    Github,
}

const TEMPLATE: &str = r#"
intercept = true                     # also sees calls to a provider's own address, through HTTPS_PROXY
replay_hosts = ["*"]                 # records the agent's other HTTP calls too, and replays them with no key
# live_hosts = ["staging.shop.test"] # always called for real
# verify = ["python3", "check.py"]   # looks at the world once the agent says that it is done
# parallel = true                    # its runs may overlap

# [limits]                           # the defaults in a replay; live runs are held to cost alone
# requests = "+10%"
# total_tokens = "+10%"
# cost_usd = "+10%"
# retries = 3
"#;

impl Init {
    pub(super) fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let scrubber = Project::scrubber();
        if self.command.iter().any(|word| scrubber.scrub(word) != *word) {
            return Err(Error::new(
                "the command holds what looks like a credential; have the agent read it from the environment",
            ));
        }
        if self.install_from.as_ref().is_some_and(|source| scrubber.scrub(source) != *source) {
            return Err(Error::new(
                "--install-from holds what looks like a credential; use a secret in the workflow",
            ));
        }
        let source = self.install_from.map(|given| workflows::source(&project, &given)).transpose()?;
        if let Some(name) = &self.name {
            write_scenario(&project, name, self.command)?;
        }
        if let Some(Service::Github) = self.ci {
            let source = source.or_else(|| workflows::source_in_cargo_lock(&project));
            workflows::write(&project, source.as_deref(), self.live)?;
        }
        if let Some(name) = self.name {
            output::to_stdout(format!(
                "Next, record it once, with your provider's key set: spendgate baseline refresh {name} --live"
            ));
        }
        Ok(Verdict::Pass)
    }
}

fn write_scenario(project: &Project, name: &str, command: Vec<String>) -> Result<(), Error> {
    check_name(name)?;
    let file = Project::scenario_file(name);
    if project.root.join(&file).exists() {
        return Err(Error::new(format!("{file} exists already; edit it, or choose another name")));
    }
    write_atomically(
        &project.root.join(&file),
        &format!("command = {}{TEMPLATE}", toml::Value::from(command)),
    )?;
    output::to_stdout(format!("Wrote {file}."));
    if std::env::current_dir().is_ok_and(|here| here != project.root) {
        output::to_stdout(format!("Its command will run in {}.", printable(&project.root.to_string_lossy())));
    }
    Ok(())
}
