//! Traffic through `HTTPS_PROXY`. The hosts are made up, and stand behind a mock of a company's proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::{fs, thread};

use spendgate_tests::{Provider, wait_until};

use crate::shell_suite::{Suite, quoted, tests};
use crate::upstreams::behind_tls;

const GUARD: &str = "case $HTTPS_PROXY in http://127.0.0.1:*) ;; *) exit 9 ;; esac";

/// Leads every tunnel to one server. Returns its address, and the first line of each request.
pub(crate) fn company_proxy(server: &str) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (seen, lines)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    let server = server.replace("https://", "");
    let carry = move |mut client: TcpStream| -> io::Result<u64> {
        let mut head =
            BufReader::new(client.try_clone()?).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        seen.send(head.next().unwrap_or_default()).unwrap();
        head.for_each(drop);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut onward = TcpStream::connect(&server)?;
        let (mut from, mut to) = (client.try_clone()?, onward.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
        io::copy(&mut onward, &mut client)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = carry(client)));
    (url, lines)
}

/// With the upstream `house` at models.test, and `host` as the one name that the company's proxy serves.
pub(crate) fn behind_a_company_proxy(host: &str) -> (Suite, mpsc::Receiver<String>) {
    let Suite { project, provider } = Suite::new(&[]);
    let (server, certificate) = behind_tls(&provider, host);
    let (proxy, tunnels) = company_proxy(&server);
    project
        .write("own.pem", certificate)
        .write("spendgate.toml", "[upstreams]\nhouse = 'https://models.test/v1'");
    let roots = project.path("own.pem").display().to_string();
    let suite = Suite { project: project.env("HTTPS_PROXY", &proxy).env("SSL_CERT_FILE", &roots), provider };
    suite.rules("intercept = true");
    (suite, tunnels)
}

fn ask_at(host: &str, flags: &str) -> String {
    format!(
        "{GUARD}\npost {} https://{host}/v1/chat/completions {flags}",
        quoted(&tests(1)[0].bodies()[0].to_string())
    )
}

#[test]
fn an_upstreams_host_is_opened_and_a_replay_sends_it_nothing() {
    let (suite, tunnels) = behind_a_company_proxy("models.test");
    suite.run(&format!("{}\ncat $SPENDGATE_RUN_DIR/*.pem > seen.pem", ask_at("models.test", "")));
    let outcome = suite.project.judge("run --intercept -- sh suite.sh");
    let run = outcome.assert_exit(0).run().assert_billed(suite.provider.take_bill());
    assert_eq!(run.requests()[0]["upstream"], "house");
    suite.project.spendgate("baseline refresh --live").assert_exit(0);
    assert_eq!((suite.provider.take_bill().requests, tunnels.try_iter().count()), (1, 2));
    suite.free("gate").assert_exit(0);
    assert_eq!(tunnels.try_iter().count(), 0);
    assert!(suite.project.files("..").values().all(|text| !text.contains("PRIVATE KEY")));
}

#[test]
fn any_other_host_keeps_its_own_certificate_and_is_not_metered() {
    const HOST: &str = "models.test.shop.test";
    let (suite, tunnels) = behind_a_company_proxy(HOST);
    // The first trusts only that host's own certificate, and the second what spendgate has set.
    suite.run(&format!("{} && {{ {}; }} && touch done", ask_at(HOST, "--cacert own.pem"), ask_at(HOST, "")));
    assert_eq!(suite.project.judge("run --intercept -- sh suite.sh").run().metric("requests"), 0);
    assert!(suite.project.path("done").exists() && suite.provider.bill().requests == 2);
    assert_eq!(tunnels.recv().unwrap(), format!("CONNECT {HOST}:443 HTTP/1.1"));
}

#[test]
fn a_client_that_refuses_the_certificate_cannot_pass_unnoticed() {
    let (suite, _tunnels) = behind_a_company_proxy("models.test");
    suite.run(&ask_at("models.test", "")).project.spendgate("baseline refresh --live").assert_exit(0);
    suite.provider.take_bill();
    suite.run(&format!(
        "{}\n{}\nexit 0",
        ask_at("models.test", ""),
        ask_at("models.test", "--cacert own.pem")
    ));
    let outcome = suite.free("gate");
    outcome
        .assert_exit(3)
        .assert_mentions("SSL_CERT_FILE")
        .run()
        .assert_finding("not-intercepted", "inconclusive");
}

#[test]
fn with_no_roots_on_the_machine_the_agent_still_trusts_public_hosts() {
    let Suite { project, provider } = Suite::new(&[]);
    let empty = project.write("none.pem", "").path("none.pem").display().to_string();
    let suite = Suite { project: project.env("SSL_CERT_FILE", &empty), provider };
    suite.run("for name in SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE AWS_CA_BUNDLE; do cp $(printenv $name) $name; done");
    suite.project.spendgate("run --intercept -- sh suite.sh");
    for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"] {
        assert!(suite.project.read(name).matches("BEGIN CERTIFICATE").count() > 50, "{name}");
    }
}

#[test]
fn an_old_node_is_warned_of() {
    let suite = Suite::new(&tests(1));
    for (version, is_old) in [("v20.19.0", true), ("v22.20.1", true), ("v22.21.0", false), ("v24.1.0", false)]
    {
        suite
            .project
            .write("node", format!("#!/bin/sh\n[ $1 = --version ] && echo {version} || sh suite.sh"));
        fs::set_permissions(suite.project.path("node"), fs::Permissions::from_mode(0o755)).unwrap();
        let outcome = suite.project.judge("run --intercept -- ./node agent.js");
        assert_eq!(outcome.assert_exit(0).run().has_finding("not-intercepted", "warn"), is_old, "{outcome}");
    }
}

#[test]
fn a_malformed_or_endless_tunnel_does_no_harm() {
    let (suite, silent) = (Suite::new(&[]), Provider::start());
    let ask = format!("ask {}", quoted(&tests(1)[0].bodies()[0].to_string()));
    suite.run(&format!(
        "echo $HTTPS_PROXY > new && mv new address; until [ -e go ]; do sleep 0.02; done; {ask}"
    ));
    let running = suite.project.spawn("run --intercept -- sh suite.sh");
    wait_until("the agent has started", || suite.project.path("address").exists());
    let connect = |target: &str| {
        let mut socket =
            TcpStream::connect(suite.project.read("address").trim().replace("http://", "")).unwrap();
        write!(socket, "CONNECT {target} HTTP/1.1\r\n\r\n").unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).unwrap();
        (String::from_utf8_lossy(&status[9..]).into_owned(), socket)
    };
    for target in ["shop.test", "/path", "shop.test:port", "me@shop.test:443", "shop.test:99999"] {
        assert_eq!(connect(target).0, "400", "{target}");
    }
    let (status, mut endless) = connect(&silent.url().replace("http://", ""));
    assert_eq!(status, "200");
    suite.project.write("go", "");
    running.wait().assert_exit(0);
    endless.read_to_end(&mut Vec::new()).unwrap();
}
