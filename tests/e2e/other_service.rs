//! Services with made-up names, which stand behind a mock of a company's proxy so that no name is looked up.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use spendgate_tests::{Outcome, Project, Provider};

use crate::shell_suite::{Suite, answering};
use crate::upstreams::tls_server;

pub(crate) const KEY: &str = "Dummy07QwErTyUiOpAsDfGhJkL";
const HOSTS: [&str; 4] = ["search.test", "api.search.test", "pay.test", "alerts.test"];

/// The status and headers of a response, and its body.
pub(crate) type Answer = (String, Vec<u8>);
type Handler = dyn Fn(&str) -> Answer + Send + Sync;

pub(crate) fn json_answer(body: impl Into<Vec<u8>>) -> Answer {
    ("200 OK\r\ncontent-type: application/json".into(), body.into())
}

pub(crate) struct Service {
    pub(crate) url: String,
    certificate: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Service {
    /// The handler gets the text of a request, and how many have come before it.
    pub(crate) fn start(handler: impl Fn(&str, usize) -> Answer + Send + Sync + 'static) -> Self {
        let (config, certificate) = tls_server(&HOSTS);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (seen, count) = (requests.clone(), Mutex::new(0..));
        let handler: Arc<Handler> = Arc::new(move |request: &str| {
            seen.lock().unwrap().push(request.to_owned());
            let before = count.lock().unwrap().next().unwrap();
            handler(request, before)
        });
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (config, handler) = (config.clone(), handler.clone());
                thread::spawn(move || serve(socket, config, &*handler));
            }
        });
        Self { url, certificate, requests }
    }

    /// Gives the project this service in the place of the internet.
    pub(crate) fn reached_from(&self, project: Project) -> Project {
        let roots =
            project.write("../roots.pem", &self.certificate).path("../roots.pem").display().to_string();
        project.env("HTTPS_PROXY", &self.url).env("http_proxy", &self.url).env("SSL_CERT_FILE", &roots)
    }

    /// The requests since the last time that they were taken.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn read_head(reader: &mut impl BufRead) -> io::Result<String> {
    let mut head = String::new();
    while reader.read_line(&mut head)? > "\r\n".len() {}
    Ok(head)
}

fn serve(mut socket: TcpStream, config: Arc<ServerConfig>, handler: &Handler) -> io::Result<()> {
    let mut start = [0; 7];
    socket.peek(&mut start)?;
    if &start != b"CONNECT" {
        return exchange(socket, handler);
    }
    read_head(&mut BufReader::new(&socket))?;
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    exchange(StreamOwned::new(ServerConnection::new(config).unwrap(), socket), handler)
}

fn exchange(stream: impl Read + Write, handler: &Handler) -> io::Result<()> {
    let (mut stream, mut body) = (BufReader::new(stream), Vec::new());
    let head = read_head(&mut stream)?;
    let length =
        head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    stream.by_ref().take(length.unwrap_or(0)).read_to_end(&mut body)?;
    if head.is_empty() {
        return Ok(());
    }
    let (status, body) = handler(&format!("{head}{}", String::from_utf8_lossy(&body)));
    let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
    stream.get_mut().flush()
}

/// An agent in a shell script that calls a service, whose key it has only while a test says so.
pub(crate) struct Caller {
    pub(crate) suite: Suite,
    pub(crate) service: Service,
}

impl Caller {
    /// `get` is curl, and `say` tells the model a text.
    pub(crate) const FUNCTIONS: &str = r#"
get() { curl --silent --fail "$@"; }
say() { ask "{\"model\":\"gpt-4o\",\"messages\":[{\"role\":\"user\",\"content\":\"Sum up: $(echo "$1" | tr -dc 'a-zA-Z0-9 ')\"}]}"; }
"#;

    pub(crate) fn new(rules: &str, script: &str, service: Service) -> Self {
        Self::served_by(answering().start(), rules, script, service)
    }

    pub(crate) fn served_by(provider: Provider, rules: &str, script: &str, service: Service) -> Self {
        let Suite { project, provider } = Suite::served_by(provider, &[]);
        let caller = Self { suite: Suite { project: service.reached_from(project), provider }, service };
        caller.rules(rules).run(script);
        caller
    }

    pub(crate) fn rules(&self, rules: &str) -> &Self {
        self.suite.rules(&format!("env_file = '../key.env'\n{rules}"));
        self
    }

    pub(crate) fn run(&self, script: &str) -> &Self {
        self.suite.run(&format!("{}{script}", Self::FUNCTIONS));
        self
    }

    /// Runs a command with the service's key, and returns what the service got.
    #[track_caller]
    pub(crate) fn with_key(&self, line: &str) -> (Outcome, Vec<String>) {
        self.suite.project.write("../key.env", format!("SEARCH_API_KEY={KEY}"));
        let outcome = self.suite.project.judge(line);
        self.suite.project.write("../key.env", "");
        self.suite.provider.take_bill();
        (outcome, self.service.take())
    }

    #[track_caller]
    pub(crate) fn record(&self) -> Vec<String> {
        let (outcome, requests) = self.with_key("baseline refresh --live");
        outcome.assert_exit(0);
        requests
    }

    /// Runs a command that must reach neither the provider nor the service.
    #[track_caller]
    pub(crate) fn free(&self, line: &str) -> Outcome {
        let outcome = self.suite.free(line);
        assert_eq!(self.service.take(), [""; 0], "{outcome}");
        outcome
    }

    pub(crate) fn stored(&self) -> String {
        self.suite.project.files("budgets").into_values().collect()
    }
}
