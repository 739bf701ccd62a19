//! Named upstreams, TLS, and where credentials go.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use spendgate_tests::http::Request;
use spendgate_tests::{Agent, Api, Project, Provider, text, wait_until};

use crate::support::{chat_request, project};

/// A TLS server in front of a provider. Returns its address and its self-signed certificate.
pub(crate) fn behind_tls(provider: &Provider, name: &str) -> (String, String) {
    let (config, certificate) = tls_server(&[name]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let behind = provider.url().replace("http://", "");
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // It fails where the client does not trust the certificate.
            let _ =
                pass_on(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket), &behind);
        }
    });
    (url, certificate)
}

/// Returns a server's settings for these names, and its self-signed certificate.
pub(crate) fn tls_server(names: &[&str]) -> (Arc<ServerConfig>, String) {
    let made = rcgen::generate_simple_self_signed(Vec::from_iter(names.iter().map(|&name| name.to_owned())))
        .unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "ring builds with no tool but a C compiler")]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
    (config, made.cert.pem())
}

fn pass_on(client: impl Read + Write, behind: &str) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head)? > "\r\n".len() {}
    let length =
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut provider = TcpStream::connect(behind)?;
    io::copy(&mut head.as_bytes().chain(client.by_ref().take(length.unwrap_or(0))), &mut provider)?;
    io::copy(&mut provider, client.get_mut())?;
    client.get_mut().flush()
}

/// A server that gives every request one reply. Returns its address and the requests.
fn answering(head: &str, body: &str) -> (String, mpsc::Receiver<Request>) {
    let reply =
        format!("HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (seen, requests)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            seen.send(Request::receive(socket.try_clone().unwrap()).unwrap()).unwrap();
            socket.write_all(reply.as_bytes()).unwrap();
        }
    });
    (url, requests)
}

/// An agent that asks a model at `hosted`, and then another at `local`, each with its own key.
fn project_with_two(hosted: &str, local: &str) -> Project {
    let project = project().env("HOSTED_API_KEY", "key-of-hosted").env("MY_LOCAL_API_KEY", "key-of-local");
    let agent = |model: &str| json!(Agent { model: model.into(), ..Agent::new(Api::Chat) }).to_string();
    project.write("first/agent.json", agent("gpt-4o")).write("second/agent.json", agent("house-model"));
    let program = env!("CARGO_BIN_EXE_test-agent");
    let script = format!(
        "cd first && OPENAI_BASE_URL=$HOSTED_BASE_URL OPENAI_API_KEY=$HOSTED_API_KEY '{program}' && \
         cd ../second && OPENAI_BASE_URL=$LOCAL_ENDPOINT/v1 OPENAI_API_KEY=$MY_LOCAL_API_KEY '{program}'"
    );
    project.write("budgets/both.toml", format!("command = {}", json!(["sh", "-c", script])));
    let settings = format!(
        "[upstreams]\nhosted = \"{hosted}/v1\"\nmy-local = {{ url = \"{local}\", variable = \"LOCAL_ENDPOINT\" }}\n\
         [prices.house-model]\ninput_mtok = 1\noutput_mtok = 4\n"
    );
    project.write("spendgate.toml", settings);
    project
}

fn trusting(project: Project, certificate: &str) -> Project {
    let path = project.write("ca.pem", certificate).path("ca.pem");
    project.env("SSL_CERT_FILE", &path.to_string_lossy())
}

#[test]
fn two_named_upstreams_are_each_metered_priced_and_sent_their_own_key() {
    let (hosted, local, usual) = (Provider::start(), Provider::start(), Provider::start());
    let (url, certificate) = behind_tls(&hosted, "127.0.0.1");
    let project = trusting(project_with_two(&url, &local.url()).upstream(&usual), &certificate);
    let bill = |outcome: &spendgate_tests::Outcome| {
        let run = outcome.assert_exit(0).run().assert_billed([hosted.bill(), local.bill()].into_iter().sum());
        for (name, provider) in [("hosted", &hosted), ("my-local", &local)] {
            let own = run.requests().into_iter().filter(|request| request["upstream"] == name);
            let cost: f64 = own.map(|request| text(&request["cost_usd"]).parse::<f64>().unwrap()).sum();
            assert!(cost > 0.0 && (cost - provider.bill().dollars()).abs() < 1e-8, "{name}\n{outcome}");
        }
    };
    bill(&project.judge("baseline refresh --live"));
    for (provider, key) in [(&hosted, "key-of-hosted"), (&local, "key-of-local")] {
        for exchange in provider.log() {
            let sent = format!("{:?}", exchange.request.headers);
            assert!(
                sent.contains(key) && sent.matches("key-").count() == sent.matches(key).count(),
                "{sent}"
            );
        }
        provider.stop();
    }
    bill(&project.judge("gate"));
    assert_eq!((usual.log().len(), hosted.turned_away(), local.turned_away()), (0, 0, 0));
    assert!(project.files("..").values().all(|contents| !contents.contains("key-of-")));
}

#[test]
fn nothing_is_sent_to_a_server_whose_certificate_is_unknown_or_for_another_name() {
    let provider = Provider::start();
    let (unknown, _) = behind_tls(&provider, "127.0.0.1");
    let (misnamed, certificate) = behind_tls(&provider, "another.test");
    for url in [unknown, misnamed] {
        let project = trusting(project_with_two(&url, &provider.url()), &certificate);
        project.spendgate("baseline refresh --live").assert_exit(4).assert_mentions("certificate");
    }
    assert!(provider.log().is_empty());
}

#[test]
fn a_redirect_is_handed_back_and_not_followed() {
    let elsewhere = Provider::start();
    let location = format!("{}/v1/chat/completions", elsewhere.url());
    for status in [301, 302, 307, 308] {
        let (url, requests) = answering(&format!("{status} Moved\r\nlocation: {location}"), "");
        let project = project().env("OPENAI_BASE_URL", &url);
        let (_running, proxy) = project.serve();
        let request = Request::post("/openai/v1/chat/completions", chat_request(false).to_string());
        let response = request.header("authorization", "Bearer key").send(&proxy).unwrap();
        assert_eq!((response.status, response.headers.get("location")), (status, Some(location.as_str())));
        assert_eq!(requests.try_iter().count(), 1);
    }
    assert!(elsewhere.log().is_empty());
}

#[test]
fn a_path_cannot_choose_another_host() {
    let (other, (url, requests)) = (Provider::start(), answering("404 Not Found", ""));
    let project = project().upstream(&other);
    project.write("spendgate.toml", format!("upstreams.azure = \"{url}?api-version=1\""));
    let (_running, proxy) = project.serve();
    let host = other.url().replace("http://", "");
    for path in [format!("//{host}/v1"), format!("/@{host}/v1"), "/../openai/v1".into()] {
        Request::get(&format!("/azure{path}/models?a=b")).header("api-key", "key").send(&proxy).unwrap();
        assert!(requests.try_recv().unwrap().target.ends_with("/models?api-version=1&a=b"));
    }
    let mut unknown = Request::get(&format!("/azure@{host}/v1/models")).send(&proxy).unwrap();
    assert!(unknown.status == 404 && unknown.body.text().unwrap().contains("/azure"));
    assert!(other.log().is_empty() && requests.try_recv().is_err());
}

#[test]
fn bedrock_is_metered_with_a_bearer_key_and_refused_with_a_signature() {
    let reply = json!({
        "output": { "message": { "role": "assistant", "content": [{ "text": "Done." }] } },
        "stopReason": "end_turn", "usage": { "inputTokens": 4321, "outputTokens": 7, "totalTokens": 4328 },
    });
    let (url, requests) = answering("200 OK\r\ncontent-type: application/json", &reply.to_string());
    let project = project().env("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", &url);
    let (_running, proxy) = project.serve();
    let path = "/model/amazon.nova-micro-v1%3A0/converse";
    let body = json!({ "messages": [{ "role": "user", "content": [{ "text": "Refund order A1" }] }] });
    let send = |authorization: &str| {
        let request = Request::post(&format!("/bedrock{path}"), body.to_string());
        let mut response = request.header("authorization", authorization).send(&proxy).unwrap();
        (response.status, response.body.text().unwrap())
    };

    let (status, message) = send("AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/bedrock/aws4_request");
    assert!(status == 400 && message.contains("AWS_BEARER_TOKEN_BEDROCK"), "{message}");
    assert!(requests.try_recv().is_err());

    assert_eq!(send("Bearer key-of-bedrock"), (200, reply.to_string()));
    let sent = requests.try_recv().unwrap();
    assert_eq!(
        (sent.target.as_str(), sent.headers.get("authorization")),
        (path, Some("Bearer key-of-bedrock"))
    );
    wait_until("/metrics shows the input tokens", || {
        let metrics = Request::get("/metrics").send(&proxy).unwrap().body.text().unwrap();
        metrics.lines().any(|line| line.contains("nova-micro") && line.ends_with(" 4321"))
    });
}

#[test]
fn upstreams_that_cannot_be_told_apart_or_reached_are_refused() {
    let provider = Provider::start();
    for (settings, cause) in [
        ("a = 'URL'\nA = 'URL'", "two upstreams are named `a`"),
        ("a-b = 'URL'\na_b = 'URL'", "both use A_B_BASE_URL"),
        ("a = 'localhost:11434'", "is not an address"),
    ] {
        let project = project();
        project.write("spendgate.toml", format!("[upstreams]\n{}", settings.replace("URL", &provider.url())));
        project.spendgate("run -- true").assert_exit(2).assert_mentions(cause);
    }
}
