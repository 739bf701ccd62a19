//! Both MCP relays, between a raw client and a shop whose refunds show in a file.

use std::fs::{self, File};

use serde_json::{Value, json};
use spendgate_tests::http::Request;
use spendgate_tests::shop::{self, HttpShop, PROGRESS, REVISION_KEY};
use spendgate_tests::{Outcome, Project, Provider, items, text, wait_until};

use crate::support::{RECORDING, binary, project};

const SHOP: &str = env!("CARGO_BIN_EXE_test-shop");

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transport {
    Stdio,
    Http,
}

const BOTH: [Transport; 2] = [Transport::Stdio, Transport::Http];

pub(crate) struct Shop {
    pub(crate) project: Project,
    http: Option<HttpShop>,
    role: &'static str,
    _provider: Provider,
}

impl Shop {
    /// `role` is `agent` or `talk`. Results are capped at 1,000 bytes.
    pub(crate) fn new(transport: Transport, role: &'static str) -> Self {
        let provider = Provider::start();
        let project = project().upstream(&provider);
        let http = (transport == Transport::Http).then(|| HttpShop::start(project.path("")));
        if let Some(HttpShop { url, .. }) = &http {
            project
                .write("spendgate.toml", format!("[mcp.shop]\nurl = \"{url}\"\nmax_result_bytes = 1000\n"));
        }
        let shop = Self { project, http, role, _provider: provider };
        shop.server_is(SHOP).scenario("");
        shop
    }

    pub(crate) fn server_is(&self, program: &str) -> &Self {
        let words =
            json!([binary(), "mcp", "--name=shop", "--max-result-bytes=1000", "--", program, "server"]);
        self.project.write("server.json", words.to_string());
        self
    }

    pub(crate) fn scenario(&self, rest: &str) -> &Self {
        self.project.write("budgets/refund.toml", format!("command = {}\n{rest}", json!([SHOP, self.role])));
        self
    }

    fn will_send(&self, messages: &[Value]) -> &Self {
        self.project.write("requests.jsonl", messages.iter().map(|it| format!("{it}\n")).collect::<String>());
        self
    }

    #[track_caller]
    pub(crate) fn record(&self) -> &Self {
        self.project.spendgate("baseline refresh --live").assert_exit(0);
        self
    }

    fn run(&self, flags: &str) -> Outcome {
        self.project.judge(&format!("run {flags} -- {SHOP} {}", self.role))
    }

    fn replies(&self) -> Vec<Value> {
        self.project
            .read("replies")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or(line.into()))
            .collect()
    }

    /// Also forgets them.
    pub(crate) fn refunds(&self) -> usize {
        let count = fs::read_to_string(self.project.path("refunds")).unwrap_or_default().lines().count();
        let _ = fs::remove_file(self.project.path("refunds"));
        count
    }

    fn assert_ends(&self, lock: &str) {
        wait_until(&format!("the holder of {lock} has ended"), || {
            File::open(self.project.path(lock)).unwrap().try_lock().is_ok()
        });
    }

    fn under(&self, fault: &str) -> Outcome {
        self.project.write("fault.toml", format!("[[fault]]\n{fault}"));
        self.run("--chaos fault.toml")
    }
}

fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

fn call(id: impl Into<Value>, tool: &str) -> Value {
    request(id, "tools/call", json!({ "name": tool, "arguments": { "order_id": "A1" } }))
}

fn modern(mut request: Value) -> Value {
    request["params"]["_meta"] = json!({ REVISION_KEY: "2026-07-28", "progressToken": request["id"] });
    request
}

fn tool_entries(outcome: &Outcome) -> Vec<&Value> {
    items(&outcome.run().json["ledger"]).iter().filter(|entry| entry["kind"] == "tool").collect()
}

#[test]
fn outside_a_run_every_line_passes_as_it_came() {
    let project = project();
    let lines = [
        request(1, "vendor/unknown", json!({ "x": 1 })).to_string(),
        PROGRESS.into(),
        call("a", "get_order").to_string(),
        format!("[{PROGRESS}]"),
        call(2, "chatter").to_string(),
    ];
    project.write("input", lines.join("\n"));
    let piped = |relay: &str| project.execute(&["sh", "-c", &format!("{relay} {SHOP} server < input")]);
    let (direct, relayed) = (piped(""), piped(&format!("{} mcp --", binary())));
    assert_eq!(direct.stdout.lines().count(), 6);
    assert_eq!(relayed.assert_exit(0).stdout, direct.stdout);
    relayed.assert_mentions("test-shop printed a line that is not JSON-RPC: Listening for orders");
}

#[test]
fn outside_a_run_a_dead_or_missing_server_is_named_and_leaves_nothing() {
    let shop = Shop::new(Transport::Stdio, "talk");
    shop.will_send(&[call(1, "die")]);
    let died =
        shop.project.execute(&["sh", "-c", &format!("{} mcp -- {SHOP} server < requests.jsonl", binary())]);
    died.assert_exit(7).assert_mentions("exited with code 7 before it answered tools/call die");
    shop.assert_ends("helper.lock");
    shop.project
        .spendgate("mcp -- no-such-server")
        .assert_exit(2)
        .assert_mentions("`no-such-server` was not found");
}

#[test]
fn over_http_headers_and_events_pass_as_they_came_and_at_once() {
    let shop = Shop::new(Transport::Http, "talk");
    let (upstream, (_serve, url)) = (shop.http.as_ref().unwrap(), shop.project.serve());
    let (relay, post) =
        (format!("{url}/mcp/shop"), |it: &Value| Request::post("", it.to_string()).header("mcp-name", "n"));
    for message in [
        call(1, "get_order"),
        request(2, "vendor/unknown", json!({})),
        json!({ "jsonrpc": "2.0", "method": "x" }),
    ] {
        let [direct, relayed] = [&upstream.url, &relay].map(|to| {
            let mut response = post(&message).send(to).unwrap();
            (
                response.status,
                response.headers.get("mcp-session-id").map(str::to_owned),
                response.body.text().unwrap(),
            )
        });
        assert_eq!(relayed, direct);
    }
    let log = upstream.log();
    assert_eq!((&log[1].target, &log[1].body), (&log[0].target, &log[0].body));
    assert!(["host", "mcp-name"].iter().all(|name| log[1].headers.get(name) == log[0].headers.get(name)));

    let (mut hanging, mut seen) = (post(&call(3, "hang")).send(&relay).unwrap(), Vec::new());
    while !String::from_utf8_lossy(&seen).contains(PROGRESS) {
        seen.extend(hanging.body.next_chunk().unwrap().unwrap());
    }
}

#[test]
fn a_recorded_run_replays_with_the_server_absent_under_the_live_ids() {
    let mut confirmed = modern(call(0, "refund"));
    confirmed["params"]["arguments"]["confirm"] = true.into();
    let mut second_round = confirmed.clone();
    second_round["params"]["inputResponses"] = json!({ "sure": true });
    let mut messages = vec![
        request(0, "initialize", json!({ "protocolVersion": "2025-11-25" })),
        request(0, "resources/read", json!({ "uri": "shop://terms" })),
        call(0, "get_order"),
        call(0, "unknown"),
        confirmed,
        second_round,
    ];
    for transport in BOTH {
        let shop = Shop::new(transport, "talk");
        shop.scenario("[tools.refund]\nonce = true\n");
        (0..).zip(&mut messages).for_each(|(id, message)| message["id"] = id.into());
        let mut expected = shop.will_send(&messages).record().replies();
        assert_eq!((shop.refunds(), &expected[4]["result"]["resultType"]), (1, &json!("input_required")));

        for (at, (message, reply)) in messages.iter_mut().zip(&mut expected).enumerate() {
            (message["id"], reply["id"]) = (format!("live-{at}").into(), format!("live-{at}").into());
        }
        let asked = shop.http.as_ref().map(|http| http.log().len());
        let outcome = shop.server_is("gone").will_send(&messages).project.judge("gate");
        outcome.assert_exit(0).assert_mentions("no tool ran");
        assert_eq!(shop.replies(), expected);
        assert_eq!((shop.refunds(), shop.http.as_ref().map(|http| http.log().len())), (0, asked));
        assert_eq!(tool_entries(&outcome).iter().filter(|entry| entry["source"] == "replay").count(), 4);

        for unrecorded in [call(1, "history"), request(1, "resources/read", json!({ "uri": "shop://other" }))]
        {
            let outcome = shop.will_send(&[unrecorded]).project.judge("gate");
            outcome.assert_exit(3).run().assert_finding("stale-recording", "inconclusive");
        }
    }
}

#[test]
fn with_a_verify_tools_run_for_real_unless_the_scenario_replays_them() {
    const VERIFY: &str = "verify = [\"test\", \"-s\", \"refunds\"]\n";
    let shop = Shop::new(Transport::Stdio, "agent");
    assert_eq!(shop.scenario(VERIFY).record().refunds(), 1);
    assert_eq!(shop.project.judge("gate").assert_exit(0).run().metric("tool_calls"), 2);
    assert_eq!(shop.refunds(), 1);

    shop.server_is("gone").project.judge("gate").assert_exit(4).assert_mentions("set `replay_tools = true`");
    let replayed = shop.scenario(&format!("{VERIFY}replay_tools = true")).project.judge("gate");
    replayed.assert_exit(0).assert_mentions("`verify` was skipped");
    assert_eq!(shop.refunds(), 0);

    shop.server_is(SHOP).scenario("replay_tools = false").project.judge("gate").assert_exit(0);
    assert_eq!(shop.refunds(), 1);
}

#[test]
fn a_servers_credentials_stay_out_of_the_recording() {
    let echo = request(1, "vendor/echo", json!({ "seen": "shop-header-secret" }));
    for (transport, message) in [(Transport::Stdio, call(1, "whoami")), (Transport::Http, echo)] {
        let shop = Shop::new(transport, "talk");
        shop.will_send(&[message]).run("").assert_exit(0);
        assert!(shop.project.read("replies").contains("-secret"));
        shop.record();
        let recording = shop.project.read(RECORDING);
        assert!(recording.contains("[redacted]") && !recording.contains("-secret"), "{recording}");
    }
}

#[test]
fn each_fault_reaches_the_client_in_mcps_own_terms() {
    type Seen = fn(&Value) -> bool;
    let says = |reply: &Value| text(&reply["result"]["content"][0]["text"]).to_owned();
    let timed_out: Seen = |it| it["error"]["message"] == "the tool timed out";
    let closed: Seen = |it| it == "error: closed";
    let faults: [(&str, &str, usize, Seen); 9] = [
        ("error", "", 0, |it| it["result"]["isError"] == true && it["result"]["resultType"] == "complete"),
        ("rate-limit", "retry_after = '2s'", 0, |it| it["error"]["data"]["retry_after_ms"] == 2000),
        ("timeout", "duration = '1ms'", 1, timed_out),
        ("timeout", "duration = '1ms'\nvariant = 'Before_Effect'", 0, timed_out),
        ("crash", "", 1, closed),
        ("crash", "variant = 'before-effect'", 0, closed),
        ("empty", "", 1, |it| it["result"]["content"] == json!([])),
        ("malformed-json", "", 1, |it| it["result"]["content"][0]["text"] == "{\"refund"),
        ("wrong-shape", "variant = 'null'", 1, |it| {
            it["result"]["content"][0]["text"] == "{\"refunded\":null}"
        }),
    ];
    for transport in BOTH {
        let shop = Shop::new(transport, "talk");
        shop.will_send(&[modern(call(1, "refund")), modern(call(2, "refund"))]);
        for (kind, keys, effects, is_seen) in faults {
            let outcome = shop.under(&format!("kind = 'tool-{kind}'\n{keys}"));
            let (replies, entries) = (shop.replies(), tool_entries(&outcome));
            assert!(is_seen(&replies[0]), "{transport:?} {kind}: {replies:?}\n{outcome}");
            assert_eq!(
                (says(&replies[1]), shop.refunds()),
                ("{\"refunded\":true}".into(), effects + 1),
                "{kind}"
            );
            assert_eq!(
                (text(&entries[0]["fault"]), &entries[1]["retry"]),
                (&*format!("tool-{kind}"), &json!(true))
            );
            assert!(!outcome.run().has_finding("mcp-server", "warn"), "{outcome}");
        }
    }
}

#[test]
fn a_wrong_shape_follows_the_output_schema_unless_the_scenario_has_one() {
    let shop = Shop::new(Transport::Stdio, "talk");
    shop.will_send(&[request(1, "tools/list", json!({})), call(2, "get_order")]).record();
    shop.project.write("fault.toml", "[[fault]]\nkind = 'tool-wrong-shape'\nvariant = 'missing-field'");
    let own = "[tools.get_order]\nresult = { properties = { items = { items = { required = ['sku'] } } } }";
    for (rules, left) in
        [("", json!({ "items": [{ "sku": "press" }] })), (own, json!({ "items": [{}], "total_cents": 4200 }))]
    {
        shop.scenario(rules).project.judge("chaos --profile fault.toml").assert_mentions("the agent went on");
        assert_eq!(shop.replies()[1]["result"]["structuredContent"], left);
    }
}

#[test]
fn a_cap_shortens_text_and_structure_and_leaves_the_rest() {
    for transport in BOTH {
        let shop = Shop::new(transport, "talk");
        shop.will_send(&[call(1, "history"), call(2, "get_order"), call(3, "refund")]);
        shop.under("kind = 'tool-oversized'\ntool = 'refund'").assert_exit(0);
        let replies = shop.replies();
        let (history, structured) =
            (&replies[0]["result"]["content"], &replies[0]["result"]["structuredContent"]);
        assert!(text(&history[0]["text"]).ends_with("é\n[cut: the whole had 10000 bytes]"));
        assert_eq!(
            (&history[1]["data"], &structured["count"], &structured["rows"][0]),
            (&json!("AAAA"), &json!(900), &json!("paid"))
        );
        for capped in [
            text(&history[0]["text"]),
            &structured.to_string(),
            text(&replies[2]["result"]["content"][0]["text"]),
        ] {
            assert!((700..=1000).contains(&capped.len()), "{capped}");
        }
        let untouched = shop::respond(&call(2, "get_order"), "".as_ref());
        assert_eq!(shop.project.read("replies").lines().nth(1), untouched.as_deref());
    }
}

#[test]
fn a_server_that_dies_hangs_or_chatters_is_reported_and_leaves_no_process() {
    for (transport, tool, what, locks) in [
        (
            Transport::Stdio,
            "die",
            "exited with code 7 before it answered tools/call die",
            &["helper.lock"][..],
        ),
        (Transport::Stdio, "hang", "never answered tools/call hang", &["helper.lock", "server.lock"]),
        (Transport::Stdio, "chatter", "printed a line that is not JSON-RPC: Listening for orders", &[]),
        (Transport::Http, "die", "broke the connection", &[]),
    ] {
        let shop = Shop::new(transport, "talk");
        let outcome = shop.will_send(&[call(1, tool)]).run("");
        outcome
            .assert_mentions(&format!("MCP server shop {what}"))
            .run()
            .assert_finding("mcp-server", "warn");
        locks.iter().for_each(|lock| shop.assert_ends(lock));
    }
}

#[test]
fn bad_settings_name_the_value_and_the_way_out() {
    for (fault, hint) in [
        ("kind = 'tool-timeout'\nvariant = 'null'", "use one of after-effect, before-effect"),
        ("kind = 'tool-wrong-shape'\nvariant = 'missing-feild'", "did you mean `missing-field`"),
        ("kind = 'tool-empty'\nbytes = 5", "only `tool-oversized` takes `bytes`"),
        ("kind = 'tool-oversized'\nbytes = 99_000_000_000", "write at most"),
    ] {
        Shop::new(Transport::Stdio, "talk").under(fault).assert_exit(2).assert_mentions(hint);
    }
    let project = project();
    project.write("spendgate.toml", "[mcp.shop]\nurl = 'localhost:3001'");
    project
        .spendgate("run -- true")
        .assert_exit(2)
        .assert_mentions("MCP server `shop`: `localhost:3001` is not an address");
}

#[test]
fn a_stream_that_the_server_closes_is_resumed_and_is_no_failure() {
    let shop = Shop::new(Transport::Http, "talk");
    let outcome = shop.will_send(&[call(1, "whoami")]).run("");
    assert_eq!(shop.replies().last().unwrap()["result"]["content"][0]["text"], "null");
    assert!(tool_entries(outcome.assert_exit(0))[0]["failure"].is_null(), "{outcome}");
    assert_eq!(shop.http.as_ref().unwrap().log().last().unwrap().method, "GET");
}

#[test]
fn a_task_gives_its_call_the_result_that_it_came_to() {
    for transport in BOTH {
        let shop = Shop::new(transport, "talk");
        let failed =
            |messages: &[Value]| !tool_entries(&shop.will_send(messages).run(""))[0]["failure"].is_null();
        assert!(!failed(&[call(1, "export")]));
        assert!(failed(&[call(1, "export"), request(2, "tasks/get", json!({ "taskId": "t1" }))]));
    }
}
