//! HTTP to hosts other than models' is recorded, replayed and faulted as a tool's.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use spendgate_tests::{Provider, Reply, Runtime};

use crate::manual::repository;
use crate::other_service::{Answer, Caller, KEY, Service, json_answer};
use crate::support::project;

const ALL: &str = "replay_hosts = ['*']";
const SEARCH: &str =
    r#"found=$(get "https://search.test/find?q=tides" -H "x-api-key: ${SEARCH_API_KEY:?}") && say "$found""#;

/// Answers differently each time.
fn counting() -> Service {
    Service::start(|_, before| json_answer(format!(r#"{{"hit":"page{before}"}}"#)))
}

fn answer(head: &str, body: impl Into<Vec<u8>>) -> Answer {
    (head.into(), body.into())
}

#[test]
fn a_key_is_stored_nowhere_and_a_replay_needs_none_wherever_it_is_sent() {
    let script = r#"set -e; key=${SEARCH_API_KEY:?}
        { get https://search.test/a -H "authorization: Bearer $key"; get https://search.test/b -u "$key:"
          get "https://search.test/c?q=tides&apikey=$key"; get "http://search.test/v1/$key/d"
          get https://search.test/e --json "{\"q\":\"tides\",\"api_key\":\"$key\"}"
          get https://search.test/f -F "token=$key" -F q=tides; } > got
        say Done"#;
    let echo = Service::start(|request, _| json_answer(json!({ "echo": request }).to_string()));
    let caller = Caller::new(ALL, script, echo);
    let (outcome, requests) = caller.with_key("baseline refresh --live");
    outcome.assert_exit(0).assert_mentions("search.test (6 requests)");
    assert_eq!(requests.len(), 6, "the replay that follows a refresh sends nothing");
    assert!(
        requests[0].contains(KEY)
            && !caller.stored().contains(&KEY[..12])
            && !caller.stored().contains("RHVtbXkwN1F3")
    );
    assert_eq!(caller.free("gate").assert_exit(0).run().metric("tool_calls"), 6);
    caller.with_key("gate").0.assert_exit(0);
}

#[test]
fn a_replay_gives_the_agent_what_the_service_did() {
    const SESSION: &str = "9fQ2xLm7Zr4TbV8wKd1N";
    let service = Service::start(|request, before| match request.split(' ').nth(1).unwrap() {
        "/login" => answer(&format!("302 Found\r\nlocation: /me\r\nset-cookie: sid={SESSION}; Path=/"), ""),
        "/me" => json_answer(format!("{}", request.contains(SESSION))),
        "/zipped" => {
            let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
            zipped.write_all(format!("tides {KEY} été").as_bytes()).unwrap();
            answer("200 OK\r\ncontent-encoding: gzip", zipped.finish().unwrap())
        }
        "/image" => answer("200 OK\r\ncontent-type: image/png", [0x89, 0, 0xff, 0xfe]),
        "/latin" => answer("200 OK\r\ncontent-type: text/html", b"caf\xe9"),
        "/events" => answer("200 OK\r\ncontent-type: text/event-stream", "data: one\n\ndata: two\n\n"),
        "/gone" => answer("404 Not Found", "no such page"),
        _ => json_answer(format!("[{before}]")),
    });
    let script = r#"at=https://search.test; rm -f jar
        { get -L -c jar $at/login; grep -c sid jar; get --compressed $at/zipped | cut -d' ' -f1,3
          get $at/image $at/latin $at/events $at/again $at/again; curl -s -w '%{http_code}' $at/gone
          for n in a b c; do get $at/page/$n > $n & done; wait; cat a b c; } > got
        say Done"#;
    let caller = Caller::new(ALL, script, service);
    let got = || fs::read(caller.suite.project.path("got")).unwrap();
    // The refresh ends with a replay, so only its first run is copied.
    caller.run(&format!("{script}\n[ -e live ] || cp got live")).record();
    let live = fs::read(caller.suite.project.path("live")).unwrap();
    assert!(live.starts_with("true1\ntides été\n".as_bytes()), "{}", String::from_utf8_lossy(&live));
    assert!(!caller.stored().contains(SESSION) && !caller.stored().contains(KEY));
    caller.free("gate").assert_exit(0);
    assert_eq!(got(), live);
}

#[test]
fn a_new_request_is_stale_and_only_that_is_sent_when_it_is_recorded() {
    let caller = Caller::new(ALL, SEARCH, counting());
    caller.record();
    caller.run(&format!(r#"{SEARCH}; get "https://search.test/find?q=moon&key=$SEARCH_API_KEY"; true"#));
    let outcome = caller.free("gate");
    outcome
        .assert_exit(3)
        .assert_mentions("GET search.test/find")
        .run()
        .assert_finding("stale-recording", "inconclusive");

    let outcome = caller.free("gate --live --only-stale");
    outcome.assert_exit(3).assert_mentions("its key is a dummy");
    let (outcome, requests) = caller.with_key("baseline refresh --live --only-stale");
    outcome.assert_exit(0).assert_mentions("Paid for 0 calls");
    assert!(requests.len() == 1 && requests[0].contains("q=moon"), "{requests:?}");
    caller.free("gate").assert_exit(0);
    let (outcome, requests) = caller.with_key("gate --live --runs 1");
    assert_eq!(requests.len(), 2, "{outcome}");
}

#[test]
fn git_trusts_the_run_and_is_replayed_like_any_other_client() {
    const COMMIT: &str = "3fa9c21be01d773fa9c21be01d773fa9c21be01d";
    let service = Service::start(|request, _| match request.contains("/info/refs") {
        true => answer("200 OK\r\ncontent-type: text/plain", format!("{COMMIT}\trefs/heads/main\n")),
        false => answer("404 Not Found", ""),
    });
    let caller = Caller::new(ALL, "git ls-remote https://search.test/plugins > got; say Done", service);
    assert!(!caller.record().is_empty());
    caller.suite.project.write("got", "");
    caller.free("gate").assert_exit(0);
    assert!(caller.suite.project.read("got").starts_with(COMMIT));
}

#[test]
fn a_tool_that_tells_the_model_of_its_unrecorded_request_gets_it_sent() {
    let asked = json!({ "role": "user", "content": "Find a lamp." });
    let function = json!({ "name": "search", "arguments": "{}" });
    let called = json!({ "role": "assistant", "tool_calls": [{ "id": "ID", "type": "function", "function": function }] });
    let result = json!({ "role": "tool", "tool_call_id": "ID", "content": "FOUND" });
    let [first, second] = [json!([asked]), json!([asked, called, result])].map(|messages| {
        json!({ "model": "gpt-4o", "messages": messages, "tools": [{ "type": "function", "function": { "name": "search" } }] })
    });
    let script = |query: &str| {
        format!(
            r#"id=$(ask '{first}' | grep -o 'call_[A-Za-z0-9_]*')
            found=$(get https://search.test/{query} | tr -dc a-z0-9 | grep . || echo 'Error: HTTP 403')
            ask "$(echo '{second}' | sed "s/ID/$id/g; s/FOUND/$found/")""#
        )
    };
    let provider = Provider::with().model(|conversation| match conversation.turn() {
        0 => Reply::call("search", json!({})),
        _ => Reply::text("There is one."),
    });
    let caller = Caller::served_by(provider.start(), ALL, &script("lamp"), counting());
    caller.record();
    let (outcome, requests) = caller.run(&script("desk")).with_key("baseline refresh --live --only-stale");
    assert!(outcome.code == Some(0) && requests.len() == 1 && requests[0].contains("/desk"), "{outcome}");
    caller.free("gate").assert_exit(0);
}

#[test]
fn what_is_asked_for_real_gets_a_real_login() {
    let service = Service::start(|request, _| match request.starts_with("POST /login") {
        true => json_answer(format!(r#"{{"access_token":"{KEY}0"}}"#)),
        false if request.contains(KEY) => json_answer("[]"),
        false => answer("401 Unauthorized", ""),
    });
    let script = |query| {
        format!(
            r#"token=$(get -X POST https://search.test/login | cut -d'"' -f4)
            get https://search.test/{query} -H "authorization: Bearer $token" && say Done"#
        )
    };
    let caller = Caller::new(ALL, &script("tides"), service);
    caller.record();
    assert!(!caller.stored().contains(KEY));
    caller.run(&script("moon")).with_key("baseline refresh --live --only-stale").0.assert_exit(0);
    caller.free("gate").assert_exit(0);
}

#[test]
fn an_earlier_date_or_another_id_asks_for_another_answer() {
    let script =
        |record: &str, from: &str| format!(r#"get "https://search.test/{record}?from={from}" && say Done"#);
    let caller = Caller::new(ALL, &script("cus_8f3Kd91xQz", "2026-12-01"), counting());
    caller.record();
    caller.run(&script("cus_8f3Kd91xQz", "2027-02-01")).free("gate").assert_exit(0);
    let outcome = caller.run(&script("cus_Zk29dP01aa", "2026-12-01")).free("gate");
    outcome.assert_exit(3).assert_mentions("has another id");
    let outcome = caller.run(&script("cus_8f3Kd91xQz", "2020-01-01")).free("gate");
    outcome.assert_exit(3).assert_mentions("asks for 2020-01-01 in place of 2026-12-01");

    let (outcome, requests) = caller.with_key("baseline refresh --live --only-stale");
    assert!(requests.len() == 1 && requests[0].contains("2020-01-01"), "{outcome}");
    caller.free("gate").assert_exit(0);
}

#[test]
fn an_id_that_is_new_on_every_run_is_no_change() {
    let script =
        r#"n=$(($(cat n) + 1)); echo $n > n; get "https://search.test/jobs/job_7AbCdEfGh$n" && say Done"#;
    let caller = Caller::new(ALL, script, counting());
    caller.suite.project.write("n", "0");
    caller.record();
    caller.free("gate").assert_exit(0);
}

#[test]
fn a_replay_does_not_hand_out_a_refresh_token_that_it_lacks() {
    let issued = format!(r#"{{"access_token":"{KEY}0","refresh_token":"{KEY}1"}}"#);
    let answer = issued.clone();
    let script =
        r#"token=$(get -X POST https://search.test/token) && echo "$token" > token.json && say Done"#;
    let caller = Caller::new(ALL, script, Service::start(move |_, _| json_answer(answer.clone())));
    let saved = || fs::read_to_string(caller.suite.project.path("token.json")).unwrap();
    caller.record();
    caller.free("gate").assert_exit(3).assert_mentions(r#"Add "search.test" to `live_hosts`"#);
    assert_eq!(saved().trim(), issued);
    caller.rules("replay_hosts = ['*']\nlive_hosts = ['search.test']").record();
    caller.with_key("gate").0.assert_exit(0);
}

#[test]
fn a_model_behind_an_unknown_host_is_not_taken_for_a_free_tool() {
    let script = |body: &str| format!("say Hello; get https://search.test/v1/messages --json '{body}'");
    let caller = Caller::new(ALL, &script(r#"{"to":"support","text":"Hello"}"#), counting());
    assert_eq!(caller.record().len(), 1);
    caller.run(&script(r#"{"model":"claude-sonnet-4-5","messages":[{"role":"user","content":"Hello"}]}"#));
    let (outcome, requests) = caller.with_key("baseline refresh --live");
    outcome.assert_mentions("under [upstreams]");
    assert_eq!(requests, [""; 0]);
    caller.free("gate").assert_exit(3);
}

#[test]
fn masks_cover_what_varies_in_a_request() {
    let script = r#"n=$(($(cat n) + 1)); echo $n > n; word=$(echo $n | tr 0-9 a-j)
        get "https://search.test/run-$word/find?at=2026-01-0${n}T10%3A00%3A00&nonce=$word" && say Done"#;
    let caller = Caller::new(ALL, script, counting());
    caller.suite.project.write("n", "0");
    caller.record();
    caller.free("gate").assert_exit(3);
    caller.rules(&format!(r"{ALL}{}masks = ['run-\w+', 'nonce=\w+']", '\n')).free("gate").assert_exit(0);
}

#[test]
fn a_call_belongs_to_the_case_of_its_worker_and_any_case_may_fill_a_cache() {
    let script = |order: &str| {
        format!(
            r#"rm -f cached; base=$SPENDGATE_URL; host=${{base#http://}}
            for name in {order}; do
                path=$(post {{}} $base/spendgate/worker | cut -d'"' -f4); eval "path_$name=$path"
                SPENDGATE_URL=$base$path; tell start "{{\"case\":\"$name\"}}"
            done
            for name in {order}; do
                eval "path=\$path_$name"; SPENDGATE_URL=$base$path; OPENAI_BASE_URL=$base$path/openai/v1
                proxy=http://${{path##*/}}:worker@$host
                [ -e cached ] || get -x $proxy https://search.test/index > cached || exit 1
                get -x $proxy https://search.test/find > $name && say "$name $(cat $name)" || exit 1
                tell end "{{\"case\":\"$name\",\"outcome\":\"passed\"}}"
            done"#
        )
    };
    let caller = Caller::new(ALL, &script("ann bob"), counting());
    caller.record();
    caller.run(&script("bob ann")).free("gate").assert_exit(0);
    let got = ["ann", "bob"].map(|name| caller.suite.project.read(name));
    assert_eq!(got, [r#"{"hit":"page1"}"#, r#"{"hit":"page2"}"#]);
}

#[test]
fn a_new_case_that_gets_no_further_than_a_host_is_not_taken_for_free() {
    let script = |paths: &str| {
        format!(
            r#"for path in {paths}; do
                tell start "{{\"case\":\"$path\"}}"; outcome=failed
                found=$(get "https://search.test/$path") && say "$found" && outcome=passed
                tell end "{{\"case\":\"$path\",\"outcome\":\"$outcome\"}}"
            done"#
        )
    };
    let caller = Caller::new(ALL, &script("find?tides"), counting());
    caller.record();
    let outcome = caller.run(&script("find?tides find?moon")).free("gate");
    assert!(outcome.assert_exit(0).report()["runs"][0]["next"]["cost_usd"].is_string(), "{outcome}");
    caller.run(&script("find?tides crawl")).free("gate").assert_exit(3);
    caller.rules(&format!("{ALL}\n[limits]\nrequests = 1")).run(&script("find?tides find?moon"));
    caller.free("gate").assert_exit(3);
}

#[test]
fn a_script_has_no_answer_for_a_host_and_says_what_to_do() {
    let caller = Caller::new(
        &format!("{ALL}\nscript = 'model.toml'"),
        "get https://search.test/find; say Done",
        counting(),
    );
    caller.suite.project.write("model.toml", "[[reply]]\ntext = 'Yes.'");
    caller.free("baseline refresh").assert_exit(3).assert_mentions(r#"Add "search.test" to `live_hosts`"#);
}

#[test]
fn faults_strike_as_the_service_would_fail() {
    let script = r#"say Start; curl -s -w ' %{http_code} %header{retry-after}' https://search.test/find > got; echo " $?" >> got"#;
    let caller = Caller::new(ALL, script, counting());
    caller.record();
    for (fault, got) in [
        ("'tool-rate-limit'\nretry_after = '3s'", " 429 3 0\n"),
        ("'tool-error'", " 503  0\n"),
        ("'tool-malformed-json'", r#"{"hit": 200  0"#),
        ("'tool-timeout'\nduration = '10ms'", " 000  "),
    ] {
        caller
            .suite
            .project
            .write("fault.toml", format!("[[fault]]\ntool = '*search.test*'\nkind = {fault}"));
        let outcome = caller.free("chaos --profile fault.toml");
        assert!(
            caller.suite.project.read("got").contains(got),
            "{}\n{outcome}",
            caller.suite.project.read("got")
        );
    }
}

#[test]
fn a_write_that_is_sent_twice_is_seen_unless_the_tries_share_a_key() {
    let script = |key: &str| {
        format!(
            r#"say Start; get https://pay.test/status https://pay.test/status
            for try in 1 2; do get https://pay.test/refunds --json "{{\"order\":\"A1\",\"at\":\"10:0$try\"}}" {key} && break; done"#
        )
    };
    let caller = Caller::new(ALL, &script(""), counting());
    caller.record();
    caller
        .suite
        .project
        .write("lost.toml", "[[fault]]\nkind = 'tool-crash'\nvariant = 'after-effect'\ntool = 'POST *'");
    caller.free("chaos --profile lost.toml").assert_exit(0).run().assert_finding("tool-rerun", "warn");
    for name in ["pay.test", "POST pay.test/refunds"] {
        caller.rules(&format!("{ALL}\n[tools.'{name}']\nonce = true")).free("gate").assert_exit(0);
        caller.free("chaos --profile lost.toml").assert_exit(1).run().assert_finding("double-effect", "fail");
    }
    caller.run(&script("-H \"idempotency-key: try$try\"")).free("chaos --profile lost.toml").assert_exit(1);
    caller.run(&script("-H 'idempotency-key: A1'")).free("chaos --profile lost.toml").assert_exit(0);
}

#[test]
fn a_write_within_a_tool_that_must_run_once_is_held_to_that() {
    let script = |tries: &str| {
        format!(
            r#"asked='{{"role":"user","content":"Refund A1"}}'
            reply=$(ask "{{\"model\":\"gpt-4o\",\"messages\":[$asked]}}"); id=$(echo "$reply" | grep -o 'call_[A-Za-z0-9_-]*')
            for try in {tries}; do get https://pay.test/refunds -d order=A1; done
            call="{{\"id\":\"$id\",\"type\":\"function\",\"function\":{{\"name\":\"refund\",\"arguments\":\"{{}}\"}}}}"
            ask "{{\"model\":\"gpt-4o\",\"messages\":[$asked,{{\"role\":\"assistant\",\"tool_calls\":[$call]}},{{\"role\":\"tool\",\"tool_call_id\":\"$id\",\"content\":\"ok\"}}]}}""#
        )
    };
    let mut caller = Caller::new(&format!("{ALL}\n[tools.refund]\nonce = true"), &script("1"), counting());
    caller.suite.provider =
        Provider::with().plan([Reply::call("refund", json!({})), Reply::text("Done.")]).start();
    caller.suite.project = caller.suite.project.upstream(&caller.suite.provider);
    caller.record();
    caller.run(&script("1 2")).free("gate").assert_exit(1).run().assert_finding("double-effect", "fail");
}

#[test]
fn a_large_download_stays_out_of_the_recording() {
    let service = Service::start(|request, _| {
        answer("200 OK", vec![b'x'; if request.contains("/huge") { 9 << 20 } else { 3 << 20 }])
    });
    let caller = Caller::new(ALL, "get https://search.test/weights | wc -c > size; say Done", service);
    caller.record();
    assert!(caller.stored().len() < 10_000);
    let (outcome, requests) = caller.with_key("gate");
    outcome.assert_exit(0);
    assert_eq!((requests.len(), caller.suite.project.read("size").trim()), (1, "3145728"));

    caller.rules("replay_hosts = ['search.test']").run("get https://search.test/huge; say Done");
    caller
        .with_key("baseline refresh --live")
        .0
        .assert_exit(3)
        .assert_mentions("GET search.test/huge is over the 8 MiB");
}

#[test]
fn a_body_past_the_limit_is_refused_with_the_hosts_name() {
    let script = "say Start; for host in search.test pay.test; do
        curl -s -H 'content-length: 99000000' -d x http://$host/upload; done > got";
    let caller = Caller::new("replay_hosts = ['search.test']", script, counting());
    let (outcome, requests) = caller.with_key("baseline refresh --live");
    outcome.assert_exit(3).assert_mentions("search.test is over the limit of 64 MiB");
    assert!(requests.is_empty() && caller.suite.project.read("got").contains("pay.test is over the limit"));
}

#[test]
fn an_absolute_address_with_no_tunnel_is_served_and_so_is_a_tunnel_with_no_tls() {
    let script = r#"set -e; bare() { target=$1; shift; get --request-target $target $HTTPS_PROXY "$@"; }
        bare https://search.test/find > got
        bare https://api.openai.com/v1/chat/completions --json '{"model":"gpt-4o","messages":[{"role":"user","content":"Hi"}]}'"#;
    let caller = Caller::new("intercept = true", script, counting());
    let (outcome, requests) = caller.with_key("baseline refresh --live");
    outcome.assert_exit(0).assert_mentions(r#"replay_hosts = ["search.test"]"#);
    assert!(requests[0].starts_with("GET /find") && outcome.run().metric("requests") == 1);

    caller.rules(ALL).run(&format!("{script}\nget --proxytunnel http://pay.test/plain"));
    assert_eq!(caller.record().len(), 2);
    caller.free("gate").assert_exit(0);
}

#[test]
fn a_live_host_is_called_and_no_proxy_hides_no_replayed_one() {
    let script =
        "get https://search.test/find && get --cacert ../roots.pem https://pay.test/status && say Done";
    let mut caller = Caller::new(&format!("{ALL}\nlive_hosts = ['pay.*']"), script, counting());
    caller.with_key("baseline refresh --live").0.assert_exit(0).assert_mentions("calls for real: pay.test");
    caller.suite.project = caller.suite.project.env("NO_PROXY", "search.test");
    let (outcome, requests) = caller.with_key("gate");
    outcome.assert_exit(0);
    assert!(requests.len() == 1 && requests[0].contains("/status"));
}

#[test]
fn a_new_scenario_replays_every_host_and_an_address_is_no_host() {
    let project = project();
    project.spendgate("init task -- true").assert_exit(0);
    assert!(project.read("budgets/task.toml").contains(r#"replay_hosts = ["*"]"#));
    project.edit("budgets/task.toml", r#"["*"]"#, r#"["https://search.test/find"]"#);
    project
        .spendgate("gate")
        .assert_exit(2)
        .assert_mentions("budgets/task.toml")
        .assert_mentions("is not a host");
}

#[test]
#[ignore = "needs Python"]
fn the_research_example_passes_with_no_key_and_sends_its_service_nothing() {
    let service = counting();
    let project = service.reached_from(project().env("OPENAI_API_KEY", ""));
    project.add_folder(&repository().join("examples/research"));
    project.edit("budgets/research.toml", "python3", &Runtime::python());
    project.spendgate("gate --runs 2").assert_exit(0);
    project.spendgate("chaos --only tool-error,tool-malformed-json,tool-rate-limit --quick").assert_exit(0);
    assert_eq!(service.take(), [""; 0]);
}
