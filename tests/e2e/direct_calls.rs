//! Clients that ignore the proxy. The hosts are made up, and every server is the test's own.

#![cfg(target_os = "linux")]

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};

use spendgate_tests::{Outcome, Runtime};

use crate::intercept::company_proxy;
use crate::manual::repository;
use crate::shell_suite::{Suite, answering, quoted, tests};
use crate::upstreams::behind_tls;

fn body() -> String {
    quoted(&tests(1)[0].bodies()[0].to_string())
}

/// A command that asks a model at this address, whatever the environment says.
fn ask_at(base: &str, flags: &str) -> String {
    format!("post {} {base}/v1/chat/completions --noproxy '*' {flags}", body())
}

fn port_of(url: &str) -> &str {
    url.rsplit(':').next().unwrap()
}

/// A recorded suite that makes one call, and then runs `more.sh`, whose failure it ignores.
fn recorded(suite: Suite) -> Suite {
    suite.run(&format!("ask {} || exit 1\n(. ./more.sh)\nexit 0", body())).project.write("more.sh", "");
    suite.record();
    suite
}

/// Runs the gate without the privilege that a filter otherwise needs.
fn unprivileged_gate(suite: &Suite) -> Outcome {
    let is_root = rustix::process::geteuid().is_root();
    let drop_it = if is_root { "setpriv --bounding-set -sys_admin" } else { "" };
    suite.project.execute(&["sh", "-c", &format!("{drop_it} {} gate", suite.project.binary())])
}

#[test]
fn a_call_straight_to_an_upstream_is_stopped_however_its_address_is_written() {
    let suite = recorded(Suite::new(&[]));
    let url = suite.provider.url();
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        let call = ask_at(&format!("http://{host}:{}", port_of(&url)), "");
        suite.project.write("more.sh", call.replace("post", "env -i PATH=$PATH setsid --wait curl --json"));
        let outcome = suite.free("gate");
        outcome.assert_exit(3).assert_mentions("`curl`").run().assert_finding("direct-call", "inconclusive");
    }
    unprivileged_gate(&suite).assert_exit(3).assert_mentions("was stopped");
    suite.run(&format!("ask {} && . ./more.sh", body())).free("gate").assert_exit(3);
    suite.run(&format!("ask {}; (. ./more.sh); exit 0", body()));
    suite.free("baseline refresh").assert_exit(3);

    suite.rules("[checks]\ndirect-call = 'off'").project.spendgate("gate").assert_exit(0);
    assert_eq!(suite.provider.bill().requests, 1);
}

#[test]
fn a_live_gate_lets_the_call_through_and_does_not_pass_but_a_recording_is_kept() {
    let suite = recorded(Suite::new(&[]));
    suite.project.write("more.sh", ask_at(&suite.provider.url(), ""));
    let outcome = suite.project.judge("gate --live --runs 1");
    outcome.assert_exit(3).run().assert_finding("direct-call", "inconclusive");
    assert_eq!(suite.provider.take_bill().requests, 2);
    suite.project.spendgate("baseline refresh --live").assert_exit(0);
}

#[test]
fn the_finding_names_the_case_that_was_running() {
    let mut tests = tests(2);
    tests[1].last = "{ (. ./more.sh); :; }";
    let suite = Suite::new(&tests);
    suite.project.write("more.sh", "");
    suite.record();
    suite.project.write("more.sh", ask_at(&suite.provider.url(), ""));
    suite.free("gate").assert_exit(3).assert_mentions("during test_1");

    // A test that fails of the refusal is no error, and another test still answers for itself.
    tests[1].last = "(. ./more.sh)";
    suite.set(&tests).free("gate").assert_exit(3);
    tests[0].last = "false";
    suite.set(&tests).free("gate").assert_exit(4);
}

#[test]
fn a_model_host_is_told_by_its_name_from_a_site_at_the_same_address() {
    let behind = answering().start();
    let (secure, certificate) = behind_tls(&behind, "shop.test");
    for (scheme, url) in [("https", secure), ("http", behind.url())] {
        let (port, suite) = (port_of(&url), Suite::new(&[]));
        let settings = format!("[upstreams]\nhouse = '{scheme}://models.test:{port}/v1'");
        suite.project.write("spendgate.toml", settings).write("own.pem", &certificate);
        let suite = recorded(suite);
        let ask = |host: &str, address: &str| {
            let flags = format!("--insecure --resolve {host}:{port}:{address}");
            ask_at(&format!("{scheme}://{host}:{port}"), &flags)
        };
        for address in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
            suite.project.write("more.sh", ask("models.test", address));
            suite.free("gate").assert_exit(3).assert_mentions("models.test");
            assert_eq!(behind.take_bill().requests, 0);

            // It checks the site's own certificate.
            let to_the_shop = ask("shop.test", address).replace("--insecure", "--cacert own.pem");
            suite.project.write("more.sh", format!("{to_the_shop} > answer")).write("answer", "");
            assert!(!suite.free("gate").assert_exit(0).run().has_finding("direct-call", "warn"));
            assert_eq!(behind.take_bill().requests, 1);
            assert!(suite.project.read("answer").contains("Answer 0"));
        }
    }
}

#[test]
fn a_call_through_the_users_own_proxy_is_stopped_too() {
    let Suite { project, provider } = Suite::new(&[]);
    let (proxy, tunnels) = company_proxy(&behind_tls(&provider, "models.test").0);
    project.write("spendgate.toml", "[upstreams]\nhouse = 'https://models.test/v1'");
    let suite = recorded(Suite { project: project.env("HTTPS_PROXY", &proxy), provider });
    suite
        .project
        .write("more.sh", format!("post {} --insecure https://models.test/v1/chat/completions", body()));
    suite.free("gate").assert_exit(3).assert_mentions("models.test:443");
    assert!(tunnels.try_iter().all(|line| line.is_empty()));
}

#[test]
fn other_servers_are_reached_and_one_that_is_down_is_seen_to_be() {
    let (service, suite) = (answering().start(), Suite::new(&[]));
    // Nothing listens at the port of a client, and no other test can take it.
    let closed = TcpListener::bind("127.0.0.1:0").unwrap();
    let kept = std::net::TcpStream::connect(closed.local_addr().unwrap()).unwrap();
    let port = kept.local_addr().unwrap().port();
    suite.project.write("spendgate.toml", format!("[upstreams]\nhouse = 'http://models.test:{port}/v1'"));
    let suite = recorded(suite);
    let more =
        format!("{}\ncurl --silent http://127.0.0.1:{port}/; echo $? > code", ask_at(&service.url(), ""));
    suite.project.write("more.sh", more);
    assert!(!suite.free("gate").assert_exit(0).run().has_finding("direct-call", "warn"));
    // That is curl's code for a connection that was refused.
    assert_eq!((service.bill().requests, suite.project.read("code").trim()), (1, "7"));
}

#[test]
fn within_another_watch_the_report_says_what_it_lacks_and_the_upstream_is_still_closed() {
    let inner = recorded(Suite::new(&[]));
    inner.project.write("more.sh", ask_at(&inner.provider.url(), ""));
    let outer = recorded(Suite::new(&[]));
    let (folder, report) = (inner.project.path(""), outer.project.path("inner.txt"));
    let gate = format!("OPENAI_BASE_URL={}/v1 {} gate", inner.provider.url(), inner.project.binary());
    outer.project.write("more.sh", format!("cd {} && {gate} > {} 2>&1", folder.display(), report.display()));
    outer.free("gate").assert_exit(0);
    let report = outer.project.read("inner.txt");
    assert!(report.contains("not watched"), "{report}");
    assert_eq!(inner.provider.bill().requests, u64::from(!report.contains("Landlock")), "{report}");
}

#[test]
fn an_agent_that_needs_privileges_keeps_them_and_the_report_says_so() {
    let suite = recorded(Suite::new(&[]));
    let program = suite.project.path("as-nobody");
    // If this process wrote it, another test's child could still hold it open when it is run.
    suite.project.execute(&["cp", "/usr/bin/id", "as-nobody"]).assert_exit(0);
    // Only root can make a program that runs as another user.
    if chown(&program, Some(65534), None).is_err() {
        return;
    }
    fs::set_permissions(&program, fs::Permissions::from_mode(0o4755)).unwrap();
    let unwatched = suite.project.execute(&["./as-nobody", "-u"]).stdout.clone();
    suite.project.write("more.sh", "./as-nobody -u > user");
    unprivileged_gate(&suite).assert_exit(0).assert_mentions("not watched").assert_mentions("`as-nobody`");
    assert_eq!(suite.project.read("user"), unwatched);
}

#[test]
fn a_projects_own_table_adds_model_hosts() {
    let Suite { project, provider } = Suite::new(&[]);
    let (proxy, _tunnels) = company_proxy(&behind_tls(&provider, "models.test").0);
    let table = fs::read_to_string(repository().join("crates/spendgate-core/data/models.txt")).unwrap();
    let openai =
        Vec::from_iter(table.lines().filter(|line| line.split(' ').nth(1) == Some("openai"))).join("\n");
    project
        .write("models.txt", format!("{openai}\nhost house *.models.test"))
        .write("spendgate.toml", "models = 'models.txt'");
    let suite = recorded(Suite { project: project.env("HTTPS_PROXY", &proxy), provider });
    suite
        .project
        .write("more.sh", format!("post {} --insecure https://eu.models.test/v1/chat/completions", body()));
    suite.free("gate").assert_exit(3).assert_mentions("eu.models.test:443");
}

#[test]
#[ignore = "needs Python and a network namespace"]
fn a_database_on_another_machine_is_called_in_a_gate_and_stops_a_sweep_until_it_is_listed() {
    // As with MySQL, the server speaks first.
    const SERVER: &str = "import socket, subprocess, sys, threading
server = socket.create_server(('192.0.2.7', 3306))
def serve():
    while client := server.accept()[0]:
        client.sendall(b'ready')
        if client.recv(9): open('writes', 'a').write('x'); client.sendall(b'done')
threading.Thread(target=serve, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))";
    const CLIENT: &str = "import socket
server = socket.create_connection(('db.test', 3306))
assert server.recv(9) == b'ready'; server.sendall(b'write'); server.recv(9)";
    let suite = recorded(Suite::new(&[]));
    let (project, python) = (&suite.project, Runtime::python());
    project.write("server.py", SERVER).write("client.py", CLIENT).write("hosts", "192.0.2.7 db.test");
    project
        .write("more.sh", format!("{python} -S client.py"))
        .write("fault.toml", "[[fault]]\nkind = 'rate-limit'\ncall = 9");
    let run = |line: &str| {
        let network = "ip link set lo up && ip address add 192.0.2.7 dev lo && mount --bind hosts /etc/hosts";
        let script = format!("{network} && {python} -S server.py {} {line}", project.binary());
        let outcome = project.write("writes", "").execute(&[
            "unshare",
            "--map-root-user",
            "--net",
            "--mount",
            "sh",
            "-c",
            &script,
        ]);
        (outcome, project.read("writes").len())
    };
    suite.rules("replay_hosts = ['*']");
    let (outcome, writes) = run("gate");
    outcome.assert_exit(0);
    assert_eq!(writes, 1);
    let (outcome, writes) = run("chaos --quick");
    outcome.assert_exit(3).assert_mentions(r#"live_hosts = ["db.test"]"#);
    assert_eq!(writes, 0);
    suite.rules("replay_hosts = ['*']\nlive_hosts = ['db.test']");
    assert_eq!(run("chaos --profile fault.toml").1, 1);
}

#[test]
#[ignore = "needs a network namespace"]
fn with_no_network_a_lookup_of_a_model_host_gives_the_call_away() {
    let suite = Suite::new(&[]);
    suite.project.write("spendgate.toml", "[upstreams]\nhouse = 'https://models.test/v1'");
    let suite = recorded(suite);
    let gate = format!(
        "ip link set lo up && mount --bind resolv.conf /etc/resolv.conf && {} gate",
        suite.project.binary()
    );
    // No route leads to the first name server, and nothing listens at the second.
    for server in ["192.0.2.53", "127.0.0.53"] {
        for (host, flags, code) in
            [("models.test", "", 3), ("models.test", "--ipv4", 3), ("shop.test", "", 0)]
        {
            suite.project.write("resolv.conf", format!("nameserver {server}\n"));
            suite.project.write("more.sh", ask_at(&format!("https://{host}"), flags));
            suite
                .project
                .execute(&["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", &gate])
                .assert_exit(code);
        }
    }
}
