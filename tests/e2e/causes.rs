//! Why a cost moved: the causes are true, add up, and are few.

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};
use spendgate_tests::{Agent, Api, Outcome, Provider, Tool, items, text};

use crate::batch::{self, prose};
use crate::support::{Recorded, delegating_agent, delegating_model, project_with, triple_prompt};

const TOPICS: [&str; 4] = ["billing", "shipping", "legal", "sales"];

/// One prompt of a project, and the calls that are made with it.
#[derive(Clone, Debug)]
struct Site {
    topic: &'static str,
    model: &'static str,
    system: String,
    tools: usize,
    more_words: String,
    calls: usize,
}

impl Site {
    fn random(topic: &'static str, random: &mut TestRng) -> Self {
        Self {
            topic,
            model: ["gpt-4o", "gpt-4o-mini"][random.random_range(0..2)],
            system: format!("{topic} desk here.\n{}", prose(topic, random.random_range(20..120))),
            tools: random.random_range(0..3),
            more_words: String::new(),
            calls: random.random_range(2..6),
        }
    }

    fn bodies(&self) -> impl Iterator<Item = Value> {
        let tool = |n| {
            let function = json!({ "name": format!("{}_{n}", self.topic), "description": prose("tool", 2), "parameters": { "type": "object" } });
            json!({ "type": "function", "function": function })
        };
        (0..self.calls).map(move |n| {
            let task = format!(
                "Question {} for {}.\n{}{}",
                ["one", "two", "three", "four", "five"][n],
                self.topic,
                prose(&format!("case{n}"), 12),
                self.more_words
            );
            let messages =
                json!([{ "role": "system", "content": self.system }, { "role": "user", "content": task }]);
            let mut body = json!({ "model": self.model, "messages": messages });
            if self.tools > 0 {
                body["tools"] = (0..self.tools).map(tool).collect();
            }
            body
        })
    }

    /// Makes one change, and returns the cause that it is.
    fn change(&mut self, random: &mut TestRng) -> &'static str {
        match random.random_range(0..5) {
            0 => self.system += &prose("extra", random.random_range(4..16)),
            1 => self.system.truncate(self.system[..self.system.len() * 4 / 5].rfind('\n').unwrap()),
            2 => {
                self.more_words = prose("note", random.random_range(2..5));
                return "user messages";
            }
            3 => {
                self.tools += random.random_range(3..25);
                return "tool definitions";
            }
            _ => {
                self.model = if self.model == "gpt-4o" { "gpt-4o-mini" } else { "gpt-4o" };
                self.system.pop();
                return "model price";
            }
        }
        "system prompt"
    }
}

fn dollars(cause: &Value) -> f64 {
    text(&cause["cost_usd"]).parse().unwrap()
}

fn causes(outcome: &Outcome) -> &[Value] {
    items(&outcome.run().json["causes"])
}

#[test]
fn causes_add_up_and_the_largest_is_the_change_that_was_made() {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[17; 32]);
    let bodies = |sites: &[Site]| Vec::from_iter(sites.iter().flat_map(Site::bodies));
    for _ in 0..4 {
        let (sites, provider) = (TOPICS.map(|topic| Site::random(topic, &mut random)), batch::provider());
        let project = batch::project_sending(&provider, &bodies(&sites));
        project.spendgate("baseline refresh --live").assert_exit(0);
        for _ in 0..10 {
            let (mut changed, which) = (sites.clone(), random.random_range(0..sites.len()));
            let part = changed[which].change(&mut random);
            batch::send(&project, &bodies(&changed));
            let outcome = project.judge("gate");
            let run = outcome.run().assert_main_cause(part);

            let cost = items(&run.json["comparison"]).iter().find(|row| row["metric"] == "cost_usd").unwrap();
            let change = cost["now"].as_f64().unwrap() - cost["baseline"].as_f64().unwrap();
            let explained: f64 =
                causes(&outcome).iter().filter(|it| it["part"] != "other").map(dollars).sum();
            assert!((explained - change).abs() <= 0.02 * change.abs(), "{explained} of {change}\n{outcome}");
            let (main, Site { topic, calls, .. }) = (&causes(&outcome)[0], &sites[which]);
            let counts = [format!("sent {calls} times"), format!("for {calls} requests")];
            assert!(text(&main["site"]).contains(topic), "{outcome}");
            assert!(counts.iter().any(|count| text(&main["message"]).contains(count)), "{outcome}");
        }
    }
}

#[test]
fn an_edit_across_the_caches_minimum_is_one_cause() {
    let site = |sentences| Site {
        topic: "sales",
        model: "gpt-4o",
        system: prose("sales", sentences),
        tools: 0,
        more_words: String::new(),
        calls: 5,
    };
    for (then, now, effect) in [(65, 90, "long enough to be cached"), (90, 65, "too short to be cached")] {
        let provider = batch::provider();
        // The second site shows that this provider caches.
        let cached = Site { topic: "legal", system: prose("legal", 120), ..site(0) };
        let bodies = |sentences| Vec::from_iter(site(sentences).bodies().chain(cached.bodies()));
        let project = batch::project_sending(&provider, &bodies(then));
        project.spendgate("baseline refresh --live").assert_exit(0);
        batch::send(&project, &bodies(now));
        let outcome = project.judge("gate");
        outcome.assert_mentions(effect).run().assert_main_cause("system prompt");
        assert_eq!(causes(&outcome).len(), 1, "{outcome}");
    }
}

#[test]
fn an_example_before_each_question_is_no_extra_request() {
    let bodies = |example: &[Value]| {
        let ask = |n| json!({ "role": "user", "content": prose(&format!("case{n}"), 4) });
        Vec::from_iter(
            (0..3).map(|n| json!({ "model": "gpt-4o", "messages": ([example, &[ask(n)]].concat()) })),
        )
    };
    let provider = batch::provider();
    let project = batch::project_sending(&provider, &bodies(&[]));
    project.spendgate("baseline refresh --live").assert_exit(0);
    let answer = json!({ "role": "assistant", "content": prose("answer", 3) });
    batch::send(&project, &bodies(&[json!({ "role": "user", "content": "Ready?" }), answer]));
    let outcome = project.judge("gate");
    outcome.assert_exit(1).run().assert_main_cause("history");
    assert!(!outcome.stdout.contains("extra requests"), "{outcome}");
}

#[test]
fn many_new_tools_are_one_line() {
    let tools = (0..25).map(|n| Tool::new(&format!("spare_{n}"), &prose("tool", 2), "id", "ok"));
    let outcome = Recorded::new(Agent::chat()).gate_after(|agent| agent.tools.extend(tools));
    assert_eq!(
        causes(outcome.assert_exit(1).assert_mentions("tool definitions: 25 tools, 0 → ")).len(),
        1,
        "{outcome}"
    );
}

#[test]
fn a_lost_cache_says_where_the_prompts_part() {
    let recorded = Recorded::from(Provider::with().cache().start(), Agent::cached(Api::Anthropic));
    let outcome = recorded.gate_after(|agent| agent.system.insert_str(0, "It is {now}. "));
    outcome.assert_exit(1).run().assert_main_cause("lost cache");
    assert!(text(&causes(&outcome)[0]["message"]).contains("of the system prompt"), "{outcome}");
    assert!(!outcome.stdout.contains("gained cache"), "{outcome}");
}

#[test]
fn the_comment_quotes_the_new_lines_scrubbed_and_does_not_repeat_its_table() {
    let recorded = Recorded::new(Agent::chat());
    let added = format!("\nAsk @team, with key-for-the-test-provider. ```\n{}", prose("new", 40));
    recorded.project.agent(&Agent { system: recorded.agent.system.clone() + &added, ..Agent::chat() });
    recorded.judge("gate --report c.md").assert_exit(1).run().assert_finding("over-limit", "fail");
    let comment = recorded.project.read("c.md");
    assert!(
        comment.contains("````diff\n  + Ask @team, with [redacted]. ```\n  + The new order"),
        "{comment}"
    );
    assert!(
        comment.contains("more lines") && !comment.contains("over-limit") && comment.len() < 2500,
        "{comment}"
    );
}

#[test]
fn an_accepted_change_is_not_blamed_again_nor_advised_again() {
    let Recorded { project, mut agent, .. } = Recorded::new(Agent::chat());
    project.git("init --initial-branch main");
    triple_prompt(&mut agent);
    project.commit().agent(&agent);
    project.judge("gate --against main").assert_exit(1).assert_mentions("baseline refresh");

    project.spendgate("baseline refresh").assert_exit(0);
    let refreshed = project.judge("gate --against main");
    assert!(!refreshed.assert_exit(1).stdout.contains("baseline refresh"), "{refreshed}");

    agent.tools[0].result += &prose("stock", 40);
    let outcome = project.agent(&agent).judge("gate");
    assert_eq!(causes(outcome.assert_exit(1)).len(), 1, "{outcome}");
    outcome.run().assert_main_cause("tool results: get_order");
    project.judge("gate --against main").assert_exit(1).assert_mentions("baseline refresh");
}

#[test]
fn separate_calls_are_no_subagents_and_delegated_ones_are() {
    let parents = |outcome: &Outcome| {
        items(&outcome.assert_exit(0).run().json["agents"]).iter().filter(|it| it["parent"] == "main").count()
    };
    let ask = |n| json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": format!("Is item {n} in stock?") }] });
    let provider = batch::provider();
    let project = batch::project_sending(&provider, &Vec::from_iter((0..30).map(ask)));
    let separate = project.judge("run -- sh batch.sh");
    assert!(parents(&separate) == 0 && !separate.stdout.contains("conversation-"), "{separate}");
    assert!(items(&separate.run().json["agents"]).is_empty(), "a lone call is no agent\n{separate}");

    let provider = Provider::with().model(delegating_model).start();
    let delegated = project_with(&provider, &delegating_agent(Agent::chat())).judge("run -- AGENT");
    assert_eq!(parents(&delegated), 2, "{delegated}");
}

#[test]
fn steps_that_share_a_system_prompt_are_named_apart() {
    let step = |field: &str, message: &str| {
        let schema = json!({ "type": "object", "properties": { field: { "type": "string" } } });
        json!({
            "model": "gpt-4o",
            "messages": [{ "role": "system", "content": "You plan trips." }, { "role": "user", "content": message }],
            "response_format": { "type": "json_schema", "json_schema": { "name": "out", "schema": schema } },
        })
    };
    let steps = |sentences: usize| {
        let extract = |topic| step("facts", &format!("Extract the prices: {}", prose(topic, sentences)));
        let mut steps =
            vec![step("plan", "List the towns."), step("letter", "Write a letter to the customer.")];
        steps.extend(TOPICS.map(extract));
        steps
    };
    let provider = batch::provider();
    let project = batch::project_sending(&provider, &steps(20));
    let recorded = project.judge("baseline refresh --live");
    let sites = items(&recorded.assert_exit(0).run().json["sites"]);
    assert_eq!(
        Vec::from_iter(sites.iter().map(|site| (text(&site["name"]), site["requests"].as_u64().unwrap()))),
        [
            ("“Extract the prices” → facts", 4),
            ("“Write a letter to the customer.” → letter", 1),
            ("“List the towns.” → plan", 1)
        ]
    );

    batch::send(&project, &steps(26));
    let outcome = project.judge("gate");
    assert_eq!(
        outcome.assert_exit(1).run().json["causes"][0]["site"],
        "“Extract the prices” → facts",
        "{outcome}"
    );
}
