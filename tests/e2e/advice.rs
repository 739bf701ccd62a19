//! `advise`: each wasteful agent has a mended twin, and the provider's two bills say what the fix really saves.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use spendgate_tests::agent::SYSTEM_PROMPT;
use spendgate_tests::{Agent, Api, Bill, Outcome, Project, Provider, Reply, Tool, items, text};

use crate::analyze::{jsonl, reply, tool_use, words};
use crate::batch::{self, prose};
use crate::support::{assert_within, project, project_with};

fn savings(outcome: &Outcome) -> &[Value] {
    items(&outcome.assert_exit(0).run().json["savings"])
}

fn find<'a>(outcome: &'a Outcome, kind: &str) -> Option<&'a Value> {
    savings(outcome).iter().find(|saving| saving["kind"] == kind)
}

#[track_caller]
fn forecast(outcome: &Outcome, kind: &str) -> f64 {
    let saving = find(outcome, kind).unwrap_or_else(|| panic!("expected {kind}\n{outcome}"));
    text(&saving["saves_usd"]).parse().unwrap()
}

/// Records a project, and asks for advice once its provider is gone.
fn advised((project, provider): (Project, Provider)) -> (Outcome, Bill) {
    project.spendgate("baseline refresh --live").assert_exit(0);
    provider.stop();
    let advice = project.judge("advise");
    assert_eq!(provider.turned_away(), 0);
    (advice, provider.bill())
}

fn looking_up(agent: &Agent) -> (Project, Provider) {
    let provider = Provider::with().cache().plan(Reply::lookups(5)).start();
    (project_with(&provider, agent), provider)
}

fn sending(bodies: &[Value]) -> (Project, Provider) {
    let provider = batch::provider();
    (batch::project_sending(&provider, bodies), provider)
}

/// Returns the advice that the wasteful one got.
#[track_caller]
fn assert_forecast(kind: &str, wasteful: (Project, Provider), mended: (Project, Provider)) -> Outcome {
    let ((before, then), (after, now)) = (advised(wasteful), advised(mended));
    println!(
        "{kind}: forecast {}, saved {}\n{}",
        forecast(&before, kind),
        then.dollars() - now.dollars(),
        before.stdout
    );
    assert_within(10.0, forecast(&before, kind), then.dollars() - now.dollars());
    assert!(find(&after, kind).is_none(), "{after}");
    before
}

#[track_caller]
fn assert_twins(kind: &str, mended: &Agent, waste: impl FnOnce(&mut Agent)) -> Outcome {
    let mut wasteful = mended.clone();
    waste(&mut wasteful);
    assert_forecast(kind, looking_up(&wasteful), looking_up(mended))
}

fn returning(api: Api, result: &str) -> Agent {
    let mut agent = Agent::cached(api);
    agent.tools[0].result = format!("{{arguments}} {result}");
    agent
}

fn classifying(system: Value, task: String) -> Value {
    json!({ "model": "claude-sonnet-4-5", "max_tokens": 99, "system": system, "messages": [{ "role": "user", "content": task }] })
}

fn marked(text: &str) -> Value {
    json!({ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } })
}

#[test]
fn a_conversation_is_told_to_mark_its_prefix() {
    let advice = assert_twins("add-cache", &returning(Api::Anthropic, &prose("stock", 20)), |it| {
        it.cache_control = false
    });
    advice.assert_mentions("cache_control").assert_mentions("newest message");
    assert_eq!(find(&advice, "add-cache").unwrap()["may_change_behavior"], false);
}

#[test]
fn separate_calls_are_told_to_mark_only_their_system_prompt() {
    let calls = |system: Value| {
        Vec::from_iter((0..8).map(|n| classifying(system.clone(), prose(&format!("ticket{n}"), 9))))
    };
    let policy = prose("shop", 150);
    let advice = assert_forecast(
        "add-cache",
        sending(&calls(json!(policy))),
        sending(&calls(json!([marked(&policy)]))),
    );
    assert!(!advice.stdout.contains("newest message"), "{advice}");
}

#[test]
fn a_suite_that_marks_its_shared_prompt_passes_and_one_that_marks_in_vain_does_not() {
    let rows = |system: &dyn Fn(usize) -> Value| {
        Vec::from_iter((0..4).map(|n| classifying(system(n), prose(&format!("ticket{n}"), 2))))
    };
    for (topics, exit) in [(1, 0), (4, 1)] {
        let policy = |n: usize| prose(&format!("shop{}", n % topics), 150);
        let (project, provider) = sending(&[]);
        batch::send_as_cases(&project, &rows(&|n| json!(policy(n))));
        project.spendgate("baseline refresh --live").assert_exit(0);
        let then = provider.take_bill();
        batch::send_as_cases(&project, &rows(&|n| json!([marked(&policy(n))])));
        project.judge("gate").assert_exit(exit).assert_mentions("cache writes");
        project.spendgate("baseline refresh --live").assert_exit(0);
        assert_eq!(provider.bill().dollars() > 1.1 * then.dollars(), exit == 1);
    }
}

#[test]
fn a_cache_that_the_recording_cannot_show_asks_for_a_live_refresh() {
    let asking =
        |task: String| json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": task }] });
    let (policy, customer) = (prose("shop", 150), |n| format!("The customer is number {n}.\n"));
    let (project, _provider) = sending(&Vec::from_iter((0..4).map(|n| asking(customer(n) + &policy))));
    project.spendgate("baseline refresh --live").assert_exit(0);
    for (tasks, is_told) in [
        (Vec::from_iter((0..4).map(|n| customer(n) + &policy + "Be brief.")), false),
        (Vec::from_iter((0..4).map(|n| policy.clone() + &customer(n))), true),
    ] {
        batch::send(&project, &Vec::from_iter(tasks.into_iter().map(asking)));
        let gate = project.judge("gate");
        assert_eq!(
            gate.assert_only_prompt_changed().stdout.contains("served from a cache"),
            is_told,
            "{gate}"
        );
    }
}

#[test]
fn a_clock_and_a_shuffle_are_told_to_keep_the_prefix_stable() {
    for api in [Api::Chat, Api::Anthropic] {
        let mended = returning(api, "It is {now}.");
        let advice = assert_twins("stable-prefix", &mended, |it| {
            *it = Agent { system: format!("It is {{now}}.\n{}", it.system), ..returning(api, "") };
        });
        advice.assert_mentions("| It is 20").assert_mentions("could change what the model does");

        let mut mended = Agent::cached(api);
        mended.tools.extend(["a", "b", "c", "d"].map(|name| Tool::new(name, "Does a thing.", "id", "")));
        let advice = assert_twins("stable-prefix", &mended, |it| it.shuffle_tools = true);
        // Dropping all tools but one would end the shuffle too, but that is no reason to drop them.
        assert!(find(advice.assert_mentions("Sort the tools"), "unused-tools").is_none(), "{advice}");
    }
}

#[test]
fn a_template_is_told_to_put_what_varies_last_and_to_mark_the_rest() {
    let policy = prose("shop", 150);
    let customer = |n| format!("The customer is number {n}.\n");
    let calls = |system: &dyn Fn(usize) -> Value| {
        Vec::from_iter((0..8).map(|n| classifying(system(n), format!("Ticket {n}"))))
    };
    let wasteful = calls(&|n| json!(customer(n) + &policy));
    let mended = calls(&|n| json!([marked(&policy), { "type": "text", "text": customer(n) }]));
    let advice = assert_forecast("stable-prefix", sending(&wasteful), sending(&mended));
    assert!(find(advice.assert_mentions("cache_control"), "add-cache").is_none(), "{advice}");

    let asking =
        |task: String| json!({ "model": "gpt-4o", "messages": [{ "role": "user", "content": task }] });
    let wasteful = Vec::from_iter((0..8).map(|n| asking(customer(n) + &policy)));
    let mended = Vec::from_iter((0..8).map(|n| asking(policy.clone() + &customer(n))));
    assert_forecast("stable-prefix", sending(&wasteful), sending(&mended));
}

#[test]
fn a_request_that_is_sent_twice_is_named() {
    for agent in [Agent::chat(), Agent::cached(Api::Anthropic)] {
        assert_twins("repeated-request", &agent, |it| it.send_twice = true)
            .assert_mentions("6 of 12 requests");
    }
}

fn spare_tools() -> impl Iterator<Item = Tool> {
    (0..12).map(|n| Tool::new(&format!("spare_{n}"), &prose(&format!("tool{n}"), 6), "id", "ok"))
}

#[test]
fn tools_that_nothing_calls_are_named_with_a_warning() {
    for mut agent in [Agent::chat(), Agent::cached(Api::Anthropic)] {
        agent.tools.truncate(1);
        let advice = assert_twins("unused-tools", &agent, |it| it.tools.extend(spare_tools()));
        advice.assert_mentions("12 tools").assert_mentions("could change what the model does");
    }
}

#[test]
fn a_tool_that_another_scenario_calls_is_not_unused() {
    let mut agent = Agent::chat();
    agent.tools[1].description = prose("refund", 80);
    let (project, _provider) = looking_up(&agent);
    project.spendgate("baseline refresh --live").assert_exit(0);
    assert!(find(&project.judge("advise refund"), "unused-tools").is_some());

    let refunding = Provider::start();
    let project = project.upstream(&refunding);
    project.scenario("other", "").spendgate("baseline refresh other --live").assert_exit(0);
    assert!(find(&project.judge("advise refund"), "unused-tools").is_none());
}

#[test]
fn a_tool_is_unused_only_once_a_real_model_has_been_offered_it() {
    let mut agent = Agent::chat();
    agent.tools[1].description = prose("refund", 80);
    let (project, _provider) = looking_up(&agent);
    let unused = |line: &str| {
        let outcome = project.judge(line);
        text(&find(&outcome, "unused-tools").unwrap_or_else(|| panic!("{outcome}"))["message"]).to_owned()
    };
    assert!(unused("baseline refresh --live").starts_with("1 tool "));

    agent.tools.extend(spare_tools());
    project.agent(&agent);
    for line in ["baseline refresh", "advise", "gate"] {
        assert!(unused(line).starts_with("1 tool "), "{line}");
    }
    for line in ["baseline refresh --live", "advise"] {
        assert!(unused(line).starts_with("13 tools "), "{line}");
    }
}

#[test]
fn a_script_cannot_show_that_a_tool_is_unused() {
    let mut agent = Agent::chat();
    agent.tools.extend(spare_tools());
    let project = project();
    let script = "[[reply]]\ntool_calls = [{ name = 'get_order', arguments = { order_id = 'A1' } }]\n[[reply]]\ntext = 'Done'";
    project.agent(&agent).scenario("refund", "script = 'script.toml'").write("script.toml", script);
    for line in ["baseline refresh", "advise"] {
        let outcome = project.judge(line);
        assert!(
            outcome.run().metric("requests") == 2 && find(&outcome, "unused-tools").is_none(),
            "{outcome}"
        );
    }
}

#[test]
fn a_namespace_whose_tool_is_called_and_a_clients_header_get_no_advice() {
    let namespace = |name: &str, tool: &str| json!({ "type": "namespace", "name": name, "tools": [{ "type": "function", "name": tool, "description": prose(tool, 30) }] });
    let called = json!({ "type": "function_call", "call_id": "c1", "namespace": "shop", "name": "get_order", "arguments": "{}" });
    let with_namespaces = |n: usize| {
        let tools = [namespace("shop", "get_order"), namespace("spare", "nap")];
        let request = json!({ "model": "gpt-4o", "tools": tools, "input": format!("Task {n}") });
        (
            "openai.com/v1/responses",
            request,
            json!({ "status": "completed", "output": [called], "usage": { "input_tokens": 950, "output_tokens": 9 } }),
        )
    };
    let with_header = |n: usize| {
        let header =
            json!({ "type": "text", "text": format!("x-anthropic-billing-header: cc_version=2.{n};") });
        let request = classifying(json!([header, marked(&prose("shop", 150))]), format!("Task {n}"));
        let content = json!([{ "type": "text", "text": "Done." }]);
        (
            "anthropic.com/v1/messages",
            request,
            json!({ "content": content, "stop_reason": "end_turn", "usage": { "input_tokens": 2200, "output_tokens": 2 } }),
        )
    };
    let entry = |(url, request, reply): (&str, Value, Value)| {
        json!({
            "request": { "method": "POST", "url": format!("https://api.{url}"), "postData": { "text": request.to_string() } },
            "response": { "status": 200, "content": { "text": reply.to_string() } },
        })
    };
    let entries = Vec::from_iter((0..4).map(with_namespaces).chain((0..4).map(with_header)).map(entry));
    let advice = project()
        .write("run.har", json!({ "log": { "entries": entries } }).to_string())
        .judge("advise run.har");
    advice.assert_mentions("1 tool (spare) is never called").assert_mentions("The shop order needs");
    assert!(!advice.stdout.contains("billing-header"), "{advice}");
}

#[test]
fn a_large_result_is_capped() {
    // A sentence has 14 tokens.
    for api in [Api::Chat, Api::Anthropic] {
        let advice = assert_twins("cap-result", &returning(api, &prose("stock", 71)), |it| {
            *it = returning(api, &prose("stock", 400))
        });
        advice.assert_mentions("get_order").assert_mentions("sent 5 times");
    }
}

#[test]
fn indentation_escapes_and_base64_are_named() {
    let rows = Value::from_iter(
        (0..25).map(|n| json!({ "id": n, "item": "garden ladder", "stock": { "north": n, "south": 7 } })),
    );
    let russian = "Заказ доставлен вовремя, и покупатель им доволен. ".repeat(12);
    let escaped = |c: char| if c.is_ascii() { c.to_string() } else { format!("\\u{:04x}", c as u32) };
    let alphabet = Vec::from_iter(('A'..='Z').chain('a'..='z').chain('0'..='9'));
    let noise =
        std::iter::successors(Some(1_u32), |it| Some(it.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    let data = String::from_iter(noise.take(2000).map(|it| alphabet[(it >> 16) as usize % 62]));
    for (wasteful, mended, fix) in [
        (format!("{rows:#}"), rows.to_string(), "separators"),
        (russian.chars().map(escaped).collect(), russian, "ensure_ascii"),
        (format!("photo: {data}"), "photo: ".into(), "base64"),
    ] {
        assert_twins("compact-text", &returning(Api::Chat, &mended), |it| {
            *it = returning(Api::Chat, &wasteful)
        })
        .assert_mentions(fix);
    }
}

/// Claude Sonnet 4.5's public rates.
fn dollars(bill: Bill, is_for_an_hour: bool) -> f64 {
    bill.dollars() + if is_for_an_hour { bill.cache_write_tokens as f64 * (6.0 - 3.75) / 1e6 } else { 0.0 }
}

#[test]
fn the_caches_lifetime_is_chosen_by_the_pauses_in_a_capture() {
    let (project, provider) = looking_up(&Agent::cached(Api::Anthropic));
    project.run_agent().assert_exit(0);
    let advise = |minutes: usize, mark: &str| {
        let entry = |(turn, exchange): (usize, &spendgate_tests::provider::LoggedRequest)| {
            let body = exchange.request_json().to_string().replace(r#""type":"ephemeral""#, mark);
            json!({
                "startedDateTime": format!("2026-06-01T10:{:02}:00Z", turn * minutes),
                "request": { "method": "POST", "url": "https://api.anthropic.com/v1/messages", "postData": { "text": body } },
                "response": { "status": 200, "content": { "text": String::from_utf8_lossy(&exchange.reply) } },
            })
        };
        let entries = Vec::from_iter(provider.log().iter().enumerate().map(entry));
        project.write("run.har", json!({ "log": { "entries": entries } }).to_string()).judge("advise run.har")
    };
    let (short, long) = (r#""type":"ephemeral""#, r#""type":"ephemeral","ttl":"1h""#);
    let warm = provider.bill();
    let expired = warm.dollars() + warm.cache_read_tokens as f64 * (3.75 - 0.3) / 1e6;

    assert_within(10.0, forecast(&advise(10, short), "add-cache"), expired - dollars(warm, true));
    assert_within(10.0, forecast(&advise(1, long), "add-cache"), dollars(warm, true) - warm.dollars());
    for fitting in [advise(10, long), advise(1, short)] {
        assert!(find(&fitting, "add-cache").is_none(), "{fitting}");
    }
}

#[test]
fn a_transcript_shows_a_large_result_and_a_cache_that_expires() {
    let transcript = |result_tokens: u64, minutes: usize| {
        let mut lines = Vec::new();
        for turn in 0..6 {
            let mut line =
                reply(turn, 0, if turn == 0 { tool_use(0, "Bash", json!({})) } else { words("Done.") });
            let prompt = |turn: usize| 20_000 + 110 * turn as u64 + if turn > 0 { result_tokens } else { 0 };
            let read = if turn == 0 || minutes > 5 { 0 } else { prompt(turn - 1) };
            line["timestamp"] = json!(format!("2026-06-01T10:{:02}:00Z", turn * minutes));
            line["message"]["usage"]["cache_read_input_tokens"] = json!(read);
            line["message"]["usage"]["cache_creation_input_tokens"] = json!(prompt(turn) - read);
            lines.push(line);
        }
        let result = json!({ "type": "tool_result", "tool_use_id": "use0", "content": "some log".repeat(result_tokens as usize / 2) });
        lines.insert(1, json!({ "type": "user", "sessionId": "s", "message": { "content": [result] } }));
        project().write("s.jsonl", jsonl(&lines)).judge("advise s.jsonl")
    };
    let (large, capped, paused) = (transcript(15_000, 1), transcript(1000, 1), transcript(1000, 10));
    assert_within(10.0, forecast(&large, "cap-result"), large.run().dollars() - capped.run().dollars());
    assert!(savings(&capped).is_empty(), "{capped}");
    let for_an_hour = capped.run().dollars() + capped.run().metric("cache_write_tokens") as f64 * 2.25 / 1e6;
    assert_within(10.0, forecast(&paused, "add-cache"), paused.run().dollars() - for_an_hour);
}

#[test]
fn savings_that_overlap_are_priced_together_and_the_first_refresh_names_the_largest() {
    let mut mended = Agent::cached(Api::Anthropic);
    mended.tools.truncate(1);
    let mut wasteful = Agent { cache_control: false, send_twice: true, ..mended.clone() };
    wasteful.tools.extend(spare_tools());
    let (project, provider) = looking_up(&wasteful);
    project.scenario("refund", "runs_per_month = 2000");
    project.spendgate("baseline refresh --live").assert_exit(0).assert_mentions("(add-cache) saves $");
    let (advice, then) = (project.judge("advise --report a.md --report a.html"), provider.bill());

    let shares = Vec::from_iter(savings(&advice).iter().map(|it| it["share"].as_f64().unwrap()));
    assert!(shares.len() == 3 && shares.iter().sum::<f64>() > 1.0, "{advice}");
    let together = advice.run().json["savings_together"].as_f64().unwrap();
    assert_within(10.0, together * then.dollars(), then.dollars() - advised(looking_up(&mended)).1.dollars());
    let monthly = text(&find(&advice, "add-cache").unwrap()["monthly_usd"]).parse().unwrap();
    assert_within(0.1, monthly, 2000.0 * forecast(&advice, "add-cache"));
    for page in ["a.md", "a.html"] {
        assert!(project.read(page).contains("unused-tools") && project.read(page).contains("a month"));
    }

    // A fix that is accepted with no key is not advised again.
    let again = project.agent(&Agent { cache_control: true, ..wasteful }).spendgate("baseline refresh");
    assert!(!again.assert_exit(0).stdout.contains("saves"), "{again}");
    assert!(find(&project.judge("advise"), "add-cache").is_none());
}

#[test]
fn a_thrifty_agent_is_told_so_and_an_unpriced_one_in_tokens() {
    let (advice, _) = advised(looking_up(&Agent::chat()));
    assert!(savings(advice.assert_mentions("nothing to save")).is_empty());

    let agent = Agent {
        model: "house-model".into(),
        system: SYSTEM_PROMPT.into(),
        send_twice: true,
        ..Agent::chat()
    };
    let (advice, bill) = advised(looking_up(&agent));
    let saving = find(advice.assert_mentions("input tokens a run (50%)"), "repeated-request").unwrap();
    assert!(
        saving["saves_usd"].is_null() && saving["saves_tokens"].as_u64() > Some(bill.input_tokens / 2),
        "{saving}"
    );
}

#[test]
fn what_cannot_be_advised_on_gets_the_next_step() {
    let (project, _provider) = looking_up(&Agent::chat());
    project.spendgate("advise").assert_exit(2).assert_mentions("baseline refresh refund --live");
    project.spendgate("advise refnud").assert_exit(2).assert_mentions("`refund`");
    project.spendgate("advise gone.har").assert_exit(2).assert_mentions("gone.har");
    project.write("empty.har", "").spendgate("advise empty.har").assert_exit(0).assert_mentions("no call");
}

#[test]
#[ignore = "needs the shared traffic"]
fn shared_conversations_get_advice_that_is_within_their_cost() {
    let mut cassettes = BTreeMap::<String, Vec<Value>>::new();
    for row in crate::traffic::exchanges() {
        cassettes.entry(text(&row["id"]).split('-').next().unwrap().to_owned()).or_default().push(row);
    }
    let project = project();
    for (id, rows) in &mut cassettes {
        rows.sort_by_key(|row| row["source"]["index"].as_u64());
        let entry = |row: &Value| {
            let url = format!("https://{}{}", text(&row["host"]), text(&row["request"]["path"]));
            let headers = json!([{ "name": "content-type", "value": row["response"]["content_type"] }]);
            json!({
                "request": { "method": "POST", "url": url, "postData": { "text": row["request"]["body"] } },
                "response": { "status": row["response"]["status"], "headers": headers, "content": { "text": row["response"]["body"] } },
            })
        };
        let har = json!({ "log": { "entries": Vec::from_iter(rows.iter().map(entry)) } });
        project.write(&format!("captures/{id}.har"), har.to_string());
    }
    let outcome = project.judge("advise captures");
    let runs = outcome.assert_exit(0).runs();
    let shares = Vec::from_iter(
        runs.iter().flat_map(|run| items(&run.json["savings"])).map(|it| it["share"].as_f64().unwrap()),
    );
    assert!(runs.len() > 300 && !shares.is_empty(), "{} runs, {shares:?}", runs.len());
    assert!(outcome.stdout.matches("Advice for").count() <= shares.len(), "the others are only counted");
    for run in &runs {
        let (saved, notes) = (
            items(&run.json["savings"]).iter().filter_map(|it| it["saves_usd"].as_str()),
            run.json["notes"].to_string(),
        );
        for saved in saved.filter(|_| run.json["metrics"]["cost_usd"].is_string()) {
            assert!(
                saved.parse::<f64>().unwrap() < run.dollars() || notes.contains("starts empty"),
                "{}",
                run.json
            );
        }
    }
    // Most are a call or two of a few hundred tokens, with nothing to save.
    assert!(
        shares.len() < runs.len() / 5 && shares.iter().all(|share| (0.02..1.0).contains(share)),
        "{shares:?}"
    );
}
