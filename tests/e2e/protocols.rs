//! HTTP/2 from clients, and the protocols that spendgate cannot read.

use crate::intercept::behind_a_company_proxy;
use crate::shell_suite::{Suite, quoted, tests};

const VERSION: &str = "-o reply -w '%{http_version} %{http_code}' > version";

fn body() -> String {
    quoted(&tests(1)[0].bodies()[0].to_string())
}

fn is_recorded_replayed_and_faulted(suite: &Suite) {
    assert_eq!(suite.record().requests, 1);
    suite.project.write("version", "").write("reply", "");
    suite.free("gate").assert_exit(0);
    assert_eq!(suite.project.read("version"), "2 200");
    assert!(suite.project.read("reply").contains("chat.completion"));
    for (fault, seen) in [("rate-limit", "429"), ("connection-reset", "000")] {
        suite.project.write("fault.toml", format!("[[fault]]\nkind = '{fault}'"));
        suite.free("chaos --profile fault.toml");
        assert!(suite.project.read("version").ends_with(seen), "{fault}");
    }
}

#[test]
fn http2_without_tls() {
    for rules in ["", "intercept = true"] {
        let suite = Suite::new(&[]);
        suite.run(&format!("ask {} --http2-prior-knowledge {VERSION}", body())).rules(rules);
        is_recorded_replayed_and_faulted(&suite);
    }
}

#[test]
#[ignore = "needs Node"]
fn http2_within_a_tunnel() {
    const CLIENT: &str = r#"
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { request } from "node:http";
import { connect } from "node:http2";
import { text } from "node:stream/consumers";
import * as tls from "node:tls";
const [, socket] = await once(request(process.env.HTTPS_PROXY, { method: "CONNECT", path: "models.test:443" }).end(), "connect");
const createConnection = () => tls.connect({ socket, servername: "models.test", ALPNProtocols: ["h2"] });
const session = connect("https://models.test", { createConnection });
const call = session.request({ ":method": "POST", ":path": "/v1/chat/completions" }).end(process.argv[2]);
const [headers] = await once(call, "response").catch(() => [{ ":status": "000" }]);
writeFileSync("version", `${session.alpnProtocol.slice(1)} ${headers[":status"]}`);
writeFileSync("reply", await text(call));
process.exit(Number(headers[":status"] !== 200));
"#;
    let (suite, _tunnels) = behind_a_company_proxy("models.test");
    suite.run(&format!("node client.mjs {}", body())).project.write("client.mjs", CLIENT);
    is_recorded_replayed_and_faulted(&suite);
}

#[test]
fn a_protocol_that_cannot_be_read_is_named_whatever_else_the_agent_calls() {
    let suite = Suite::new(&[]);
    let socket =
        "curl --silent -H 'upgrade: websocket' -H 'connection: upgrade' \"$OPENAI_BASE_URL/realtime\"";
    let grpc = "curl --silent --http2-prior-knowledge -H 'content-type: application/grpc' -d x \"$GOOGLE_GEMINI_BASE_URL/a.B/C\"; true";
    for (script, named) in [(socket, "openai by a WebSocket"), (grpc, "gemini by gRPC")] {
        let outcome = suite.run(script).project.judge("run -- sh suite.sh");
        let run = outcome.assert_exit(3).assert_mentions(named).run();
        assert_eq!(run.json["findings"][0]["check"], "not-intercepted", "{outcome}");
        assert!(!outcome.stdout.contains("is not attached"), "{outcome}");
        suite.project.judge("baseline refresh --live").assert_exit(3);
    }
    let beside_http = suite.run(&format!("{socket}; ask {}", body())).project.judge("run -- sh suite.sh");
    beside_http.assert_exit(3).assert_mentions("a WebSocket at /v1/realtime");
}
