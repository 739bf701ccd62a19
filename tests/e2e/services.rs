//! What a scenario sets up around its command: services, and the variables of a `.env` file.

use std::net::TcpStream;

use spendgate_tests::{Agent, Provider, Runtime};

use crate::shell_suite::{Suite, quoted, tests};
use crate::support::{project, project_with};

/// Asks the model once for each POST.
const SERVER: &str = r#"
import http.server, sys, openai, spendgate
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/order":
            spendgate.tool(lambda: open("looked", "a").close(), name="order")()
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        question = open("prompt.txt").read() + self.path
        openai.OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": question}])
        self.do_GET()
class Server(http.server.HTTPServer):
    allow_reuse_port = True
Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

#[test]
fn a_recording_warns_if_none_of_its_requests_can_be_given_to_a_test() {
    let (suite, body) = (Suite::new(&[]), tests(1)[0].bodies()[0].to_string());
    let tell = |event: &str| {
        String::from_iter(["a", "b"].map(|case| format!(r#"tell {event} '{{"case": "{case}"}}'; "#)))
    };
    suite.run(&format!("{}ask {}; {}", tell("start"), quoted(&body), tell("end")));
    let refresh = suite.project.spendgate("baseline refresh --live");
    refresh.assert_exit(0).assert_mentions("1 request came while several cases ran");
}

#[test]
#[ignore = "needs the wheel"]
fn a_service_starts_behind_the_proxy_serves_verify_and_is_ended() {
    // Bound but not listening, so that no other test is given the port.
    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.set_reuseport(true).unwrap();
    held.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = held.local_addr().unwrap();
    let (suite, python, port) = (Suite::new(&[]), Runtime::python(), address.port());
    suite.project.write("server.py", SERVER).write("prompt.txt", "Say where this order is. ".repeat(9));
    let told = r#"'{"case": "lookup"}'"#;
    suite.run(&format!("tell start {told}; post '' http://{address}/A1 && tell end {told}")).rules(&format!(
        "verify = ['curl', '-fsS', 'http://{address}/order']\n\
         [services.api]\ncommand = ['{python}', 'server.py', '{port}']\nready = 'http://{address}/health'"
    ));
    let outcome = suite.project.judge("baseline refresh --live");
    outcome.assert_exit(0).run().assert_billed(suite.provider.take_bill());
    assert!(TcpStream::connect(address).is_err() && suite.project.path("looked").exists());
    suite.free("gate").assert_exit(0);
    suite.project.write("prompt.txt", "Say where this order is. ".repeat(30));
    assert_eq!(suite.free("gate").assert_exit(1).run().cases_with("verdict", "fail"), ["lookup"]);
}

#[test]
fn a_service_that_cannot_be_used_is_named_and_the_command_never_runs() {
    let held = tokio::net::TcpSocket::new_v4().unwrap();
    held.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = format!("http://{}", held.local_addr().unwrap());
    let suite = Suite::new(&tests(1));
    let (_other, taken) = suite.project.serve();
    for (command, ready, timeout, code, fact) in [
        ("['false']", &*dead, "10m", 4, "before it was ready"),
        ("['sleep', '600']", &dead, "200ms", 4, "did not answer"),
        ("['sleep', '600']", &format!("{taken}/metrics"), "10m", 4, "another server"),
        ("['true']", "8000", "10m", 2, "write an address"),
    ] {
        suite
            .rules(&format!("timeout = '{timeout}'\n[services.api]\ncommand = {command}\nready = '{ready}'"));
        suite
            .free("baseline refresh --live")
            .assert_exit(code)
            .assert_mentions("`api`")
            .assert_mentions(fact);
    }
}

#[test]
fn a_key_that_the_agent_loads_itself_works_for_every_recording() {
    const KEY: &str = "plain-words-in-a-file";
    let Suite { project, provider } = Suite::new(&tests(1));
    let project = project.env("OPENAI_API_KEY", "");
    project.write(".env", format!("export OPENAI_API_KEY={KEY}\n"));
    project.edit("suite.sh", "post()", ". ./.env\npost()").edit("suite.sh", "Is item0", KEY);
    for _ in 0..2 {
        project.spendgate("baseline refresh --live").assert_exit(0);
        assert_eq!(provider.take_bill().requests, 1);
    }
    assert!(project.files("budgets").values().all(|text| !text.contains(KEY)));
    project
        .write(".env", "")
        .spendgate("baseline refresh --live")
        .assert_mentions("OPENAI_API_KEY is not set");
}

#[test]
fn a_named_file_gives_the_upstream_and_the_key_however_it_was_saved() {
    let provider = Provider::start();
    let project =
        project_with(&provider, &Agent::chat()).env("OPENAI_BASE_URL", "").env("OPENAI_API_KEY", "");
    let saved = format!(
        "\u{feff}# Local\r\n\r\nOPENAI_BASE_URL = \"{}/v1\"\r\nOPENAI_API_KEY='from-a-file'\r\n",
        provider.url()
    );
    project.scenario("refund", "env_file = 'local.env'").write("local.env", saved);
    project.judge("baseline refresh --live").assert_exit(0).run().assert_billed(provider.bill());
    assert_eq!(provider.log()[0].request.headers.get("authorization"), Some("Bearer from-a-file"));
    std::fs::remove_file(project.path("local.env")).unwrap();
    project.spendgate("gate").assert_exit(0);
}

#[test]
fn the_command_gets_a_named_files_values_as_they_are_written() {
    let project = project();
    project.write("local.env", "OWN_PASSWORD=Mu7$Qx2#a\nFLAGS={\"a\":1}\nSHOP=Bob's Garden\n");
    project.write("show.sh", "echo \"$OWN_PASSWORD|$FLAGS|$SHOP\" > seen");
    project.write("budgets/refund.toml", "command = ['sh', 'show.sh']\nenv_file = 'local.env'");
    project.spendgate("baseline refresh --live");
    assert_eq!(project.read("seen"), "Mu7$Qx2#a|{\"a\":1}|Bob's Garden\n");
}

#[test]
fn a_broken_env_file_is_named_and_its_values_are_not() {
    let project = project();
    project.scenario("refund", "env_file = 'local.env'").write("local.env", "A=1\nKEY='hidden words\n");
    let outcome = project.spendgate("baseline refresh --live");
    outcome.assert_exit(2).assert_mentions("local.env").assert_mentions("the line after A");
    assert!(!outcome.to_string().contains("hidden"));
}
