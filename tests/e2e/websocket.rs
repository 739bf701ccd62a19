//! Responses over WebSocket.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};
use spendgate_tests::http::{Request, events};
use spendgate_tests::provider::Mishap;
use spendgate_tests::{Project, Provider, Runtime};
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::intercept::company_proxy;
use crate::manual::repository;
use crate::real_agents::isolated;
use crate::support::project;
use crate::upstreams::tls_server;

const RULES: &str = "You refund the orders of a garden shop, and only by its written policies. ";

/// A provider's WebSocket, in front of the test provider, which keeps the bill. It speaks no plain HTTP.
pub(crate) struct SocketProvider {
    pub(crate) url: String,
    certificate: String,
    messages: Receiver<String>,
}

impl SocketProvider {
    /// It speaks TLS, as models.test, to a client that begins with that.
    pub(crate) fn before(provider: &Provider) -> Self {
        let (config, certificate) = tls_server(&["models.test"]);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, behind) = (format!("http://{}", listener.local_addr().unwrap()), provider.url());
        let (seen, messages) = mpsc::channel();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (config, behind, seen, mut first) = (config.clone(), behind.clone(), seen.clone(), [0]);
                thread::spawn(move || match socket.peek(&mut first).map(|_| first) {
                    Ok([b'G']) => answer(socket, &behind, &seen),
                    _ => answer(
                        StreamOwned::new(ServerConnection::new(config).unwrap(), socket),
                        &behind,
                        &seen,
                    ),
                });
            }
        });
        Self { url, certificate, messages }
    }

    fn take(&self) -> Vec<String> {
        self.messages.try_iter().collect()
    }
}

fn answer(stream: impl Read + Write, behind: &str, seen: &Sender<String>) -> Option<()> {
    let mut socket = tungstenite::accept(stream).ok()?;
    loop {
        let message = socket.read().ok()?.into_text().ok()?;
        let mut body: Value = serde_json::from_str(&message).ok()?;
        seen.send(message.to_string()).ok()?;
        body["stream"] = true.into();
        let mut response = Request::post("/v1/responses", body.to_string()).send(behind).ok()?;
        let text = response.body.text().ok()?;
        let error = || json!({ "type": "error", "status": response.status, "error": { "message": text } });
        for mut event in if response.status == 200 { events(&text).ok()? } else { vec![error()] } {
            if let Some(lane) = body.get("stream_id") {
                event["stream_id"] = lane.clone();
            }
            socket.send(event.to_string().into()).ok()?;
        }
    }
}

fn connect(proxy: &str) -> WebSocket<TcpStream> {
    let address = proxy.trim_start_matches("http://");
    let stream = TcpStream::connect(address).unwrap();
    tungstenite::client(format!("ws://{address}/openai/v1/responses"), stream).unwrap().0
}

/// Reads to the end of a reply.
fn last_event(socket: &mut WebSocket<TcpStream>) -> Value {
    let mut events = std::iter::repeat_with(|| socket.read().unwrap().into_data())
        .map(|message| serde_json::from_slice::<Value>(&message).unwrap());
    events.find(|event| event["type"] == "response.completed" || event["type"] == "error").unwrap()
}

#[test]
fn the_provider_gets_each_message_as_it_was_sent_and_all_lanes_are_metered() -> io::Result<()> {
    let provider = Provider::with().mishap(|number| (number == 4).then_some(Mishap::Status(429))).start();
    let sockets = SocketProvider::before(&provider);
    let project = project().env("OPENAI_BASE_URL", &format!("{}/v1", sockets.url));
    let (_proxy, address) = project.serve();
    let mut socket = connect(&address);
    let message = |lane: &str, n: usize| {
        format!(
            r#"{{ "stream_id": "{lane}", "type": "response.create", "model": "gpt-4o", "input": "Order A{n}" }}"#
        )
    };
    let mut sent = [message("a", 1), message("b", 2), message("a", 3)];
    sent.iter().for_each(|message| socket.send(message.as_str().into()).unwrap());
    let mut lanes = [(); 3].map(|()| last_event(&mut socket)["stream_id"].as_str().unwrap().to_owned());
    let mut seen = sockets.take();
    for list in [&mut lanes[..], &mut seen, &mut sent] {
        list.sort();
    }
    assert_eq!((lanes, seen), (["a", "a", "b"].map(String::from), sent.to_vec()));

    socket.send(message("b", 4).into()).unwrap();
    let error = last_event(&mut socket);
    assert_eq!((&error["status"], &error["stream_id"]), (&json!(429), &json!("b")));
    socket.send(r#"{"type":"response.steer","input":"Be brief"}"#.into()).unwrap();
    assert_eq!(last_event(&mut socket)["status"], 400);
    assert_eq!(sockets.take().len(), 1, "a message that cannot be metered reached the provider");

    let metrics = Request::get("/metrics").send(&address)?.body.text()?;
    let costs = metrics.lines().filter(|line| line.starts_with("spendgate_cost_usd_total"));
    let cost: f64 = costs.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!((cost - provider.bill().dollars()).abs() < 1e-9, "{metrics}");
    Ok(())
}

#[test]
fn steering_a_reply_makes_a_run_inconclusive() {
    let provider = Provider::start();
    let sockets = SocketProvider::before(&provider);
    for steers in [false, true] {
        let project = project().env("OPENAI_BASE_URL", &format!("{}/v1", sockets.url));
        // The test is the client, and the command only keeps the run open for it.
        let script = "echo $SPENDGATE_URL >told; mv told url; until [ -e over ]; do sleep 0.02; done";
        let mut running = project.write("wait.sh", script).spawn("run --report REPORT -- sh wait.sh");
        running.wait_until("the proxy is known", |_| project.path("url").exists());
        let mut socket = connect(project.read("url").trim());
        socket.send(r#"{"type":"response.create","model":"gpt-4o","input":"Order A1"}"#.into()).unwrap();
        assert_eq!(last_event(&mut socket)["type"], "response.completed");
        if steers {
            socket.send(r#"{"type":"response.steer","input":"Be brief"}"#.into()).unwrap();
            assert_eq!(last_event(&mut socket)["type"], "error");
        }
        project.write("over", "");
        let outcome = running.wait();
        let run = outcome.assert_exit(if steers { 3 } else { 0 }).run();
        assert_eq!(run.has_finding("not-intercepted", "inconclusive"), steers, "{outcome}");
    }
}

/// A provider that answers each request with the next list of messages.
fn scripted(replies: Vec<Vec<Message>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    thread::spawn(move || {
        let mut socket = tungstenite::accept(listener.accept().unwrap().0).unwrap();
        for reply in replies {
            socket.read().unwrap();
            reply.into_iter().for_each(|message| socket.send(message).unwrap());
        }
        let _ = socket.read();
    });
    url
}

#[test]
fn what_a_provider_says_out_of_turn_is_not_taken_for_a_reply() -> io::Result<()> {
    let message = |event: Value| Message::from(event.to_string());
    let about = |kind: &str, id: &str| {
        let usage = json!({ "input_tokens": 1_000_000, "output_tokens": 0 });
        let usage = if kind == "completed" { usage } else { Value::Null };
        let response = json!({ "id": id, "model": "gpt-4o", "status": kind, "output": [], "usage": usage });
        message(json!({ "type": format!("response.{kind}"), "response": response }))
    };
    let error = message(json!({ "type": "error", "error": { "message": "Sorry" } }));
    let goodbye = Message::Close(Some(CloseFrame { code: 1008.into(), reason: "Against policy".into() }));
    let url = scripted(vec![
        vec![about("created", "one"), error.clone()],
        vec![about("failed", "one"), about("created", "two"), about("completed", "two")],
        vec![error.clone()],
        vec![goodbye.clone()],
    ]);
    let project = project().env("OPENAI_BASE_URL", &url);
    let (_proxy, address) = project.serve();
    let mut socket = connect(&address);
    socket.get_ref().set_read_timeout(Some(Duration::from_secs(120)))?;
    let ask = |lane: Option<&str>, input: &str| {
        message(json!({ "type": "response.create", "stream_id": lane, "model": "gpt-4o", "input": input }))
    };
    for (input, last) in [("First", "error"), ("Second", "response.completed")] {
        socket.send(ask(None, input)).unwrap();
        assert_eq!(last_event(&mut socket)["type"], last);
    }
    // This error is about the connection, so it names no lane.
    socket.send(ask(Some("a"), "Third")).unwrap();
    assert_eq!(socket.read().unwrap(), error);
    socket.send(ask(None, "Fourth")).unwrap();
    assert_eq!(socket.read().unwrap(), goodbye);

    let metrics = Request::get("/metrics").send(&address)?.body.text()?;
    let costs = metrics.lines().filter(|line| line.starts_with("spendgate_cost_usd_total"));
    let cost: f64 = costs.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    assert!((2.5..2.6).contains(&cost), "{metrics}");
    Ok(())
}

#[test]
#[ignore = "needs the npm package"]
fn tests_that_share_a_socket_are_each_billed_for_their_own_requests() {
    const SUITE: &str = r#"
        const { after, test } = require("node:test"), { once } = require("node:events"), WebSocket = require("ws");
        let socket;
        after(() => socket.close());
        for (const input of ["lamp", "kettle"]) test(input, async () => {
            if (!socket) await once(socket = new WebSocket(`${process.env.OPENAI_BASE_URL}/responses`), "open");
            socket.send(JSON.stringify({ type: "response.create", model: "gpt-4o", input }));
            await new Promise((done) => socket.on("message", (text) => /response.completed/.test(text) && done()));
        });"#;
    let provider = Provider::start();
    let sockets = SocketProvider::before(&provider);
    let project = project().env("OPENAI_BASE_URL", &format!("{}/v1", sockets.url));
    std::os::unix::fs::symlink(Runtime::node_modules(), project.path("node_modules")).unwrap();
    let command = json!(["node", "--import", "spendgate/node-test", "--test"]);
    project.write("budgets/suite.toml", format!("command = {command}")).write("a.test.cjs", SUITE);
    for command in ["baseline refresh --live", "gate"] {
        let outcome = project.judge(command);
        let run = outcome.assert_exit(0).run();
        for case in ["a.test.cjs > lamp", "a.test.cjs > kettle"] {
            assert!(run.requests().iter().any(|request| request["case"] == case), "{outcome}");
        }
    }
    project.judge("gate --case kettle").assert_exit(0);
}

fn on_the_sdk(project: Project) -> Project {
    let command = json!([Runtime::python(), repository().join("tests/agents/over_websocket.py")]);
    project
        .write("budgets/refund.toml", format!("command = {command}\n"))
        .write("rules.txt", RULES.repeat(8));
    project
}

#[test]
#[ignore = "needs Python"]
fn the_sdks_socket_is_recorded_replayed_faulted_and_capped() {
    let provider = Provider::start();
    let sockets = SocketProvider::before(&provider);
    let project = on_the_sdk(project().env("OPENAI_BASE_URL", &format!("{}/v1", sockets.url)));
    let recorded = project.judge("baseline refresh --live");
    recorded.assert_exit(0).run().assert_billed(provider.bill());
    assert_eq!(sockets.take().len(), 3);

    project.write("answer.txt", "").judge("gate").assert_exit(0).run().assert_billed(provider.take_bill());
    assert!(project.read("answer.txt").starts_with("I have refunded"));
    for (fault, seen) in [
        ("kind = 'rate-limit'\nretry_after = '2s'", r#""retry-after": "2""#),
        ("kind = 'stream-error'", "error None"),
        ("kind = 'stream-early-end'", "the socket was closed"),
        ("kind = 'stream-cut'", "no close frame"),
    ] {
        project.write("fault.toml", format!("[[fault]]\ncall = 2\n{fault}"));
        let outcome = project.judge("chaos --profile fault.toml");
        assert!(project.read("answer.txt").contains(seen), "{}\n{outcome}", project.read("answer.txt"));
    }
    project.write("rules.txt", RULES.repeat(40)).judge("gate").assert_exit(1);
    assert!(sockets.take().is_empty(), "a replay reached the provider");

    let capped = project.judge("gate --live --runs 1 --max-requests 2");
    capped.run().assert_finding("breaker-open", "inconclusive");
    assert_eq!(provider.take_bill().requests, 2);
    project.judge("baseline refresh --live --only-stale").assert_exit(0).run().assert_billed(provider.bill());
}

#[test]
#[ignore = "needs Python"]
fn a_socket_to_a_hard_coded_host_is_intercepted() {
    let provider = Provider::start();
    let sockets = SocketProvider::before(&provider);
    let (proxy, _tunnels) = company_proxy(sockets.url.trim_start_matches("http://"));
    let project = on_the_sdk(project().env("HTTPS_PROXY", &proxy).env("ADDRESS", "https://models.test/v1"));
    let settings = "[defaults]\nintercept = true\n[upstreams]\nhouse = 'https://models.test/v1'";
    let roots =
        project.write("spendgate.toml", settings).write("own.pem", &sockets.certificate).path("own.pem");
    let project = project.env("SSL_CERT_FILE", &roots.display().to_string());
    project.judge("baseline refresh --live").assert_exit(0).run().assert_billed(provider.bill());
    project.judge("gate").assert_exit(0).run().assert_billed(provider.bill());
    assert_eq!(sockets.take().len(), 3);
}

#[test]
#[ignore = "needs Python"]
fn a_provider_that_has_no_socket_has_none_in_a_replay() {
    let provider = Provider::start();
    let project = on_the_sdk(project().upstream(&provider));
    for command in ["baseline refresh --live", "gate"] {
        project.write("answer.txt", "").judge(command).assert_exit(0).run().assert_billed(provider.bill());
        assert!(project.read("answer.txt").starts_with("By HTTP: I have refunded"), "{command}");
    }
}

#[test]
#[ignore = "needs ci/agents"]
fn opt_in_the_agents_sdk_on_its_socket() {
    let provider = Provider::start();
    let sockets = SocketProvider::before(&provider);
    let project = isolated().env("OPENAI_BASE_URL", &format!("{}/v1", sockets.url));
    let agent = "import agents; agents.set_default_openai_responses_transport('websocket'); import with_openai_agents";
    let command = json!(["python", "-c", agent, "gpt-4o"]);
    project.add_folder(&repository().join("tests/agents/frameworks")).write("instructions.md", RULES);
    project.write("budgets/refund.toml", format!("command = {command}\n"));
    for command in ["baseline refresh --live", "gate"] {
        project.judge(command).assert_exit(0).run().assert_billed(provider.bill());
    }
    project.write("instructions.md", RULES.repeat(40)).judge("gate").assert_exit(1);
    assert_eq!(sockets.take().len(), 3);
}
