//! Each report format, read back by a parser or by the program that it is meant for.

use std::fs;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};
use spendgate_tests::http::Request;
use spendgate_tests::provider::Conversation;
use spendgate_tests::{Agent, Outcome, Project, Provider, Reply, Tool, items, text};

use crate::batch::prose;
use crate::shell_suite;
use crate::shell_suite::{Suite, tests};
use crate::support::{
    Recorded, chat_request, delegating_agent, delegating_model, project_with, triple_prompt, write_profile,
};

const FILES: [&str; 5] = ["r.json", "r.md", "r.xml", "r.html", "r.prom"];
const EVERY_FORMAT: &str = "--report r.json --report r.md --report r.xml --report r.html --report r.prom";

/// What some reader would obey. It has no control characters, so that a header can carry it.
const MARKUP: &str = r#""'><img src=x>]]> **b** [l](u) `|\| @octocat #1 ##[error] :x:"#;
const CONTROLS: &str = "\x1b[2J\u{9b}\u{202e}\0\u{ffff}\r\n::error::x\n```\n# h";

/// The value of the sample that starts with `name` and has `label`.
fn sample(metrics: &str, name: &str, label: &str) -> Option<f64> {
    let line = metrics.lines().find(|line| line.starts_with(&format!("{name}{{")) && line.contains(label))?;
    line.rsplit_once(' ')?.1.parse().ok()
}

/// Each test case's name, and its `failure`, `error` or `skipped` element's name, or `passed`.
fn junit_cases(xml: &str) -> Vec<(String, String)> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase")).map(|case| {
        let mut tags = case.children().map(|child| child.tag_name().name());
        let result = tags.find(|tag| ["failure", "error", "skipped"].contains(tag)).unwrap_or("passed");
        (case.attribute("name").unwrap().to_owned(), result.to_owned())
    });
    cases.collect()
}

#[test]
fn a_failed_gate_says_the_same_in_every_format() {
    let recorded = Recorded::new(Agent::chat());
    let (project, mut agent) = (&recorded.project, recorded.agent.clone());
    triple_prompt(&mut agent);
    let outcome = project.agent(&agent).judge(&format!("gate {EVERY_FORMAT}"));
    let run = outcome.assert_exit(1).run();

    let markdown = project.read("r.md");
    assert!(markdown.starts_with("<!-- spendgate -->\n## ❌ spendgate: fail\n"), "{markdown}");
    let facts = ["| **total_tokens** |", "- **system prompt**", text(&run.json["next"]["command"])];
    let places = facts.map(|fact| markdown.find(fact).unwrap_or_else(|| panic!("no {fact}\n{markdown}")));
    assert!(places.is_sorted(), "{markdown}");

    assert_eq!(junit_cases(&project.read("r.xml")), [("refund".into(), "failure".into())]);
    assert!(project.read("r.html").contains(text(&run.json["findings"][0]["message"])));

    let metrics = project.read("r.prom");
    let input = sample(&metrics, "gen_ai_client_inference_usage_input_tokens_total", "\"gpt-4o\"");
    assert_eq!(input, Some(run.metric("input_tokens") as f64), "{metrics}");
    let baseline = sample(&metrics, "spendgate_scenario_baseline", "\"total_tokens\"");
    assert_eq!(baseline, Some(recorded.bill.total_tokens() as f64), "{metrics}");
    assert_eq!(sample(&metrics, "spendgate_verdict", "\"fail\""), Some(1.0));

    let direct = FILES.map(|file| project.read(file));
    project
        .write("saved.json", &direct[0])
        .spendgate(&format!("report saved.json {EVERY_FORMAT}"))
        .assert_exit(1);
    assert_eq!(FILES.map(|file| project.read(file)), direct);
}

#[test]
fn junit_has_a_cases_reason_as_its_text() {
    let mut tests = shell_suite::tests(1);
    let suite = shell_suite::Suite::recorded(&tests);
    tests[0].system = tests[0].system.repeat(3);
    suite.set(&tests).project.spendgate("gate --report r.xml").assert_exit(1);
    let xml = suite.project.read("r.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let case = document.descendants().find(|node| node.attribute("name") == Some("test_0")).unwrap();
    let failure = case.children().find(|child| child.has_tag_name("failure")).unwrap();
    assert!(failure.text().is_some_and(|text| text.contains("[over-limit]")), "{xml}");
}

#[test]
fn junit_passes_only_what_passed() {
    let recorded = Recorded::new(Agent::chat());
    let project = recorded.project.scenario("new", "").write("budgets/rust.toml", "");
    project.spendgate("gate --report r.xml").assert_exit(3);
    let expected = [("new", "error"), ("refund", "passed"), ("rust", "skipped")];
    assert_eq!(
        junit_cases(&project.read("r.xml")),
        expected.map(|(name, result)| (name.into(), result.into()))
    );
}

#[test]
fn an_unknown_cost_has_no_sample() {
    let provider = Provider::start();
    let project = project_with(&provider, &Agent { model: "house-model".into(), ..Agent::chat() });
    project.spendgate("run --report r.prom -- AGENT").assert_exit(0);
    let metrics = project.read("r.prom");
    assert_eq!(sample(&metrics, "spendgate_unpriced_requests_total", "house-model"), Some(3.0), "{metrics}");
    assert!(!metrics.contains("cost_usd"), "{metrics}");
}

/// Records and gates an agent whose tool, model, subagent and prompt all hold markup.
fn gate_with_markup() -> (Project, Outcome) {
    let name = |what: &str| format!("{what}{MARKUP}{CONTROLS}");
    let model = move |conversation: &Conversation| match (conversation.task(), conversation.turn()) {
        ("Help", _) | (_, 2) => Reply::text("Done."),
        (_, 0) => Reply::call(&name("tool"), json!({ "id": "A1" })),
        _ => Reply::call("delegate", json!({ "name": format!("agent{MARKUP}"), "task": "Help" })),
    };
    let mut agent = delegating_agent(Agent { model: name("model"), agent_headers: true, ..Agent::chat() });
    agent.tools.push(Tool::new(&name("tool"), "Looks it up.", "id", "found"));
    let Recorded { project, .. } = Recorded::from(Provider::with().model(model).start(), agent.clone());

    agent.tools.last_mut().unwrap().result = "found ".repeat(500);
    agent.system = name("prompt") + &agent.system;
    agent.follow_up = Some(name("prompt"));
    project.agent(&agent).scenario("refund", "[agents.\"agent*\".limits]\nrequests = 0");
    let outcome = project.spendgate(&format!("gate {EVERY_FORMAT}"));
    outcome.assert_exit(1);
    (project, outcome)
}

#[test]
fn outside_text_cannot_drive_a_terminal_or_a_ci_runner() {
    let (project, outcome) = gate_with_markup();
    let outputs = FILES.map(|file| (file, project.read(file)));
    for (name, output) in outputs.into_iter().chain([("the terminal", outcome.stdout + &outcome.stderr)]) {
        assert!(output.contains("octocat"), "{name} does not show the text\n{output}");
        let obeyed = output.chars().find(|&c| (c.is_control() && c != '\n') || c == '\u{202e}');
        assert_eq!(obeyed, None, "{name}\n{output}");
        assert!(!output.contains("##["), "{name}\n{output}");
        assert!(!output.lines().any(|line| line.trim_start().starts_with("::")), "{name}\n{output}");
    }
}

#[test]
fn outside_text_is_not_markup() {
    let (project, _) = gate_with_markup();
    let report: Value = serde_json::from_str(&project.read("r.json")).unwrap();
    assert_eq!(report["runs"][0]["ledger"][0]["tool_calls"][0], format!("tool{MARKUP}{CONTROLS}"));

    let shown = MARKUP.replace("##[", "## [");
    let xml = project.read("r.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert!(failure.text().unwrap().contains(&format!("agent{shown}")), "{xml}");

    let html = project.read("r.html");
    assert!(!html.contains("<img") && !html.contains("\"'>"), "{html}");

    let markdown = project.read("r.md");
    let (mut read, mut in_code) = (String::new(), false);
    for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => in_code = true,
            Event::End(TagEnd::CodeBlock) => in_code = false,
            Event::Start(Tag::Link { .. } | Tag::Image { .. }) => panic!("a link in\n{markdown}"),
            Event::Html(html) | Event::InlineHtml(html) => assert!(!html.contains("img"), "{markdown}"),
            Event::Code(code) => read += &code,
            Event::Text(words) => {
                assert!(in_code || !["@", "#", ":x:"].iter().any(|it| words.contains(it)), "{markdown}");
                read += &words;
            }
            _ => read.push('\n'),
        }
    }
    assert!(read.contains(&format!("\nrequests of agent{shown}\n")), "no whole table cell in\n{read}");
    for what in ["tool", "prompt"] {
        assert!(read.contains(&format!("{what}\"'><img src=x>]]> **b** [l](u)")), "no {what} in\n{read}");
    }
}

/// Opens the report in a frame, and writes down what the browser made of it.
const PROBE: &str = r#"<iframe src="r.html" style="width:WIDTHpx;height:800px" onload="
    const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    const box = element => element.getBoundingClientRect();
    const seen = {
        background: this.contentWindow.getComputedStyle(page.body).backgroundColor,
        overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
        foreign: all('script, img, link, [src], [href]:not([href^=\'#\'])').length,
        text: page.body.innerText,
        stacks: all('.columns div').map(column => box(column.querySelector('.part-2')).height),
        faults: all('.track .fault').map(bar => box(bar).left),
        waits: all('.track .wait').map(bar => box(bar).left),
        branches: all('.branch').length,
        sites: all('.site i').map(part => box(part).width),
        cases: all('.cases td:first-child').length,
        cells: all('.grid td').length,
        links: all('.grid a').map(link => page.querySelector(link.hash) !== null),
    };
    document.body.textContent = 'SEEN ' + [...new TextEncoder().encode(JSON.stringify(seen))] + ' END';
"></iframe>"#;

fn seen_in_chromium(project: &Project, dark: bool) -> Value {
    seen_at_width(project, dark, 1200)
}

fn seen_at_width(project: &Project, dark: bool, width: u32) -> Value {
    let probe = project.write("probe.html", PROBE.replace("WIDTH", &width.to_string())).path("probe.html");
    let outcome = project.execute(&[
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--allow-file-access-from-files",
        &format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)),
        "--dump-dom",
        &format!("file://{}", probe.display()),
    ]);
    let bytes =
        outcome.assert_exit(0).stdout.split_once("SEEN ").and_then(|(_, rest)| rest.split_once(" END"));
    let bytes: Option<Vec<u8>> = bytes.and_then(|(list, _)| serde_json::from_str(&format!("[{list}]")).ok());
    let seen: Value = serde_json::from_slice(&bytes.unwrap_or_else(|| panic!("{outcome}"))).unwrap();
    assert_eq!((&seen["overflows"], &seen["foreign"]), (&json!(false), &json!(0)), "{seen:#}");
    seen
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_the_charts_in_light_and_dark() {
    let agent = delegating_agent(Agent { agent_headers: true, ..Agent::chat() });
    let recorded = Recorded::from(Provider::with().model(delegating_model).start(), agent);
    let profile = write_profile(&recorded.project, "rate-limit", "complete", "1");
    recorded.judge(&format!("chaos --profile {profile} --report r.html")).assert_exit(0);

    let [light, dark] = [false, true].map(|dark| seen_in_chromium(&recorded.project, dark));
    assert_ne!(light["background"], dark["background"]);
    let stacks = items(&light["stacks"]);
    assert_eq!(stacks.len() as u64, recorded.bill.requests, "{light:#}");
    assert!(stacks.iter().all(|height| height.as_f64() > Some(10.0)), "{light:#}");
    let ([fault], [wait]) = (items(&light["faults"]), items(&light["waits"])) else { panic!("{light:#}") };
    assert!(fault.as_f64() <= wait.as_f64(), "{light:#}");
    assert_eq!(light["branches"], 2);
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_shows_outside_text_as_text() {
    let seen = seen_in_chromium(&gate_with_markup().0, false);
    for what in ["tool", "model", "agent", "prompt"] {
        assert!(text(&seen["text"]).contains(&format!("{what}\"'><img src=x>")), "no {what} in {seen:#}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_fits_one_case_and_five_hundred_on_a_phone_and_a_desk() {
    for count in [1, 500] {
        let mut edited = tests(count);
        let suite = Suite::recorded(&edited);
        edited[0].system += &prose("new", 5);
        suite.set(&edited).free("gate --report r.html").assert_exit(1);
        for width in [360, 1200] {
            let seen = seen_at_width(&suite.project, false, width);
            assert_eq!(seen["cases"], count);
            let drawn: f64 = items(&seen["sites"]).iter().filter_map(Value::as_f64).sum();
            assert!(drawn > f64::from(width) / 2.0 && text(&seen["text"]).contains("Savings"), "{seen:#}");
        }
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_shows_a_sweep_of_two_thousand_runs() {
    let recorded = Recorded::new(Agent::chat());
    let profile = write_profile(&recorded.project, "rate-limit", "complete", "\"always\"");
    let mut report = recorded.judge(&format!("chaos --profile {profile}")).report().clone();
    let run_at = |at: usize| {
        let mut run = report["runs"][0].clone();
        run["chaos"]["explored"] = json!(true);
        run["chaos"]["cell"] = json!({ "kind": "rate-limit", "call": at / 2 + 1, "persistent": at % 2 == 1 });
        run
    };
    report["runs"] = (0..2000).map(run_at).collect();
    let project = recorded.project.write("sweep.json", report.to_string());
    project.spendgate("report sweep.json --report r.html").assert_exit(1);

    assert!(fs::metadata(project.path("r.html")).unwrap().len() < 1 << 20);
    let seen = seen_in_chromium(project, false);
    assert_eq!(seen["cells"], 2000);
    assert_eq!(seen["links"], json!(vec![true; 2000]));
}

#[track_caller]
fn assert_promtool_accepts(project: &Project, file: &str) {
    project.execute(&["sh", "-c", &format!("promtool check metrics < {file}")]).assert_exit(0);
}

#[test]
#[ignore = "needs Prometheus"]
fn promtool_accepts_the_file() {
    assert_promtool_accepts(&gate_with_markup().0, "r.prom");

    let recorded = Recorded::new(Agent::chat());
    let profile = write_profile(&recorded.project, "rate-limit", "complete", "1");
    recorded.judge(&format!("chaos --profile {profile} --report r.prom")).assert_exit(0);
    assert_eq!(sample(&recorded.project.read("r.prom"), "spendgate_faults_total", "rate-limit"), Some(1.0));
    assert_promtool_accepts(&recorded.project, "r.prom");
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_scrapes_serve() {
    let provider = Provider::start();
    let project = project_with(&provider, &Agent::chat());
    let (_serve, url) = project.serve();
    for stream in [false, true] {
        let request = Request::post("/openai/v1/chat/completions", chat_request(stream).to_string());
        request.send(&url).unwrap().body.read_all().unwrap();
    }

    let targets = json!([{ "targets": [url.trim_start_matches("http://")] }]);
    let job = json!({ "job_name": "spendgate", "scrape_interval": "200ms", "static_configs": targets });
    project.write("prometheus.yml", json!({ "scrape_configs": [job] }).to_string());
    let command = "exec prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
                   --web.listen-address=127.0.0.1:0 2>&1";
    let mut server = project.start(&["sh", "-c", command]);
    let address = |log: String| {
        let line =
            log.lines().find(|line| line.contains("Listening on") && log.contains("Server is ready"))?;
        Some(format!("http://{}", line.split_once("address=")?.1.split(' ').next()?))
    };
    server.wait_until("Prometheus is ready", |server| address(server.stdout()).is_some());
    let address = address(server.stdout()).unwrap();
    let total = |name: &str| {
        let mut response = Request::get(&format!("/api/v1/query?query=sum({name})")).send(&address).unwrap();
        let answer: Value = serde_json::from_str(&response.body.text().unwrap()).unwrap();
        text(&answer["data"]["result"][0]["value"][1]).parse::<f64>().ok()
    };

    let bill = provider.bill();
    for (name, expected) in [
        ("gen_ai_client_inference_usage_input_tokens_total", bill.input_tokens as f64),
        ("gen_ai_client_inference_usage_output_tokens_total", bill.output_tokens as f64),
        ("gen_ai_client_operation_duration_seconds_count", 2.0),
        ("spendgate_cost_usd_total", bill.dollars()),
    ] {
        server.wait_until(name, |_| total(name).is_some_and(|total| (total - expected).abs() < 1e-9));
    }
    project.write("scraped.prom", Request::get("/metrics").send(&url).unwrap().body.text().unwrap());
    assert_promtool_accepts(&project, "scraped.prom");
}
