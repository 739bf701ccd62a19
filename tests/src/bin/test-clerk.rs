//! Stands in for a test binary that gates one scenario, which its argument names. `clerk.json` describes the agent
//! and the test. The provider adds a line to the file `paid` for each reply.

use std::fs::{self, File};
use std::io::Write;

use serde::Deserialize;
use spendgate::{Breaker, Budget, Error, Metric, Scenario, Script, Session};
use spendgate_tests::streaming::{ANSWER, Clerk, provider};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Test {
    #[serde(flatten)]
    clerk: Clerk,
    /// The growth that its budget allows, in percent.
    growth: Option<f64>,
    most_requests: Option<u64>,
    is_scripted: bool,
    calls_refresh: bool,
    /// Cases to run after the clerk's own question, each with its name for more rules.
    rows: Vec<String>,
    /// After those, the agent writes the file `stuck`, and never returns.
    gets_stuck: bool,
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), Error> {
    let test: Test = serde_json::from_str(&fs::read_to_string("clerk.json").unwrap_or("{}".into())).unwrap();
    let mut scenario = Scenario::new(&std::env::args().nth(1).expect("a scenario is named"))?;
    if let Some(growth) = test.growth {
        let limits = [Metric::TotalTokens, Metric::CostUsd].into_iter();
        scenario = scenario.budget(limits.fold(Budget::new(), |budget, it| budget.max_growth(it, growth)));
    }
    if let Some(most) = test.most_requests {
        scenario = scenario.breaker(Breaker::max_requests(most));
    }
    if test.is_scripted {
        scenario = scenario.replies(Script::new().text(ANSWER));
    }
    let bill = |tokens| {
        writeln!(File::options().create(true).append(true).open("paid").unwrap(), "{tokens}").unwrap()
    };
    let agent = async |session: Session| {
        let answer = test.clerk.answer(session.clone(), provider(bill)).await;
        for row in &test.rows {
            Clerk { more_rules: row.clone(), ..Clerk::default() }
                .answer(session.case(row), provider(bill))
                .await?;
        }
        if test.gets_stuck && fs::read_to_string("paid").is_ok_and(|paid| !paid.is_empty()) {
            tokio::time::resume();
            fs::write("stuck", "").unwrap();
            std::future::pending().await
        }
        answer
    };
    if test.calls_refresh {
        scenario.refresh(agent).await?.assert_pass();
    }
    scenario.gate(agent).await?.assert_pass();
    Ok(())
}
