//! A throwaway project folder, and commands that run in it with nothing of the host's environment but `PATH`.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::agent::SETTINGS_FILE;
use crate::{Agent, Outcome, Provider, Running};

/// Which program plays the agent.
#[derive(Clone, Copy, Debug)]
pub enum Runtime {
    /// `tests/agents/agent.py`, on the official SDKs.
    Python,
    /// `tests/agents/agent.cjs`, on the official `openai` SDK.
    Node,
    /// Another Python file in `tests/agents`.
    Script(&'static str),
    /// A file in `examples/python`, with its arguments.
    Example(&'static str, &'static [&'static str]),
}

impl Runtime {
    /// The interpreter that has the SDKs, pytest and the wheel.
    pub fn python() -> String {
        required("SPENDGATE_TEST_PYTHON")
    }

    pub fn node_modules() -> String {
        required("SPENDGATE_TEST_NODE_MODULES")
    }
}

fn required(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("set {name}, as .ci/run does"))
}

pub struct Project {
    sandbox: TempDir,
    folder: String,
    spendgate: PathBuf,
    agent_command: Vec<String>,
    variables: BTreeMap<String, String>,
    commands_run: Cell<usize>,
    /// Bound but not listening: the default upstream, which refuses every connection.
    _dead_port: TcpSocket,
}

impl Project {
    /// An empty project whose agent is the Rust one, with dummy keys and dead upstreams on loopback.
    pub fn new(spendgate: impl Into<PathBuf>, rust_agent: &str) -> Self {
        let sandbox =
            tempfile::Builder::new().prefix("spendgate-e2e-").tempdir().expect("a temporary folder");
        for folder in ["project", "home", "tmp", "output"] {
            fs::create_dir(sandbox.path().join(folder)).expect("the sandbox is writable");
        }
        let dead_port = TcpSocket::new_v4().expect("a socket");
        dead_port.bind(([127, 0, 0, 1], 0).into()).expect("a free loopback port");
        let dead_url = format!("http://{}", dead_port.local_addr().expect("a bound socket has an address"));

        let mut project = Self {
            sandbox,
            folder: "project".into(),
            spendgate: spendgate.into(),
            agent_command: vec![rust_agent.into()],
            variables: BTreeMap::new(),
            commands_run: Cell::new(0),
            _dead_port: dead_port,
        };
        for key in ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"] {
            project = project.env(key, "key-for-the-test-provider");
        }
        project.base_url(&dead_url)
    }

    /// Points every base-URL variable at `provider`.
    pub fn upstream(self, provider: &Provider) -> Self {
        self.base_url(&provider.url())
    }

    /// Puts the project in a folder of another name, with a copy of the files of `other` but no history.
    pub fn copy_of(mut self, other: &Self, folder: &str) -> Self {
        self.folder = folder.into();
        for (path, contents) in other.files("") {
            let relative = path.strip_prefix(other.path("")).expect("a file of the project");
            if !relative.starts_with(".git") {
                self.write(&relative.to_string_lossy(), contents);
            }
        }
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    /// Replaces the Rust agent. A test that does so is `#[ignore]`d, since it needs more than cargo.
    pub fn runtime(mut self, runtime: Runtime) -> Self {
        let source = |path: &str| format!("{}/{path}", env!("CARGO_MANIFEST_DIR"));
        match runtime {
            Runtime::Python => {
                self.agent_command = vec![Runtime::python(), source("agents/agent.py")];
            }
            Runtime::Script(file) => {
                self.agent_command = vec![Runtime::python(), source(&format!("agents/{file}"))];
            }
            Runtime::Node => {
                self.agent_command = vec!["node".into(), source("agents/agent.cjs")];
                self.variables.insert("NODE_PATH".into(), Runtime::node_modules());
            }
            Runtime::Example(file, arguments) => {
                let script = source(&format!("../examples/python/{file}"));
                self.agent_command = vec![Runtime::python(), script];
                self.agent_command.extend(arguments.iter().map(|&argument| argument.into()));
            }
        }
        self
    }

    fn base_url(self, url: &str) -> Self {
        self.env("OPENAI_BASE_URL", &format!("{url}/v1"))
            .env("ANTHROPIC_BASE_URL", url)
            .env("GOOGLE_GEMINI_BASE_URL", url)
    }

    /// The path of the binary under test.
    pub fn binary(&self) -> String {
        self.spendgate.to_string_lossy().into_owned()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.sandbox.path().join(&self.folder).join(relative)
    }

    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().expect("a file has a folder")).expect("the sandbox is writable");
        fs::write(path, contents).expect("the sandbox is writable");
        self
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        match fs::read_to_string(self.path(relative)) {
            Ok(contents) => contents,
            Err(error) => panic!("cannot read {relative}: {error}"),
        }
    }

    /// Replaces text that a file must have.
    #[track_caller]
    pub fn edit(&self, relative: &str, old: &str, new: &str) -> &Self {
        let contents = self.read(relative);
        assert!(contents.contains(old), "{relative} lacks {old:?}");
        self.write(relative, contents.replace(old, new))
    }

    /// Copies a folder's files into the project.
    pub fn add_folder(&self, folder: &Path) -> &Self {
        let mut files = BTreeMap::new();
        collect_files(folder, &mut files);
        for (path, contents) in files {
            self.write(&path.strip_prefix(folder).expect("a file of the folder").to_string_lossy(), contents);
        }
        self
    }

    /// Runs git, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn git(&self, line: &str) -> String {
        let line = format!("git -c user.name=test -c user.email=test@localhost {line}");
        self.execute(&["sh", "-c", &line]).assert_exit(0).stdout.clone()
    }

    pub fn commit(&self) -> &Self {
        self.git("add --all");
        self.git("commit --message change");
        self
    }

    /// Every file under a folder of the project. `".."` adds the home and temporary folders and all output.
    pub fn files(&self, relative: &str) -> BTreeMap<PathBuf, String> {
        let mut files = BTreeMap::new();
        collect_files(&self.path(relative), &mut files);
        files
    }

    /// Sets how the agent behaves from now on.
    pub fn agent(&self, agent: &Agent) -> &Self {
        self.write(SETTINGS_FILE, json!(agent).to_string())
    }

    /// Writes `budgets/NAME.toml`: the agent's `command`, then `rest`.
    pub fn scenario(&self, name: &str, rest: &str) -> &Self {
        self.write(
            &format!("budgets/{name}.toml"),
            format!("command = {}\n{rest}\n", json!(self.agent_command)),
        )
    }

    /// Runs spendgate to its end. See [`spawn`](Self::spawn) for `line`.
    #[track_caller]
    pub fn spendgate(&self, line: &str) -> Outcome {
        self.spawn(line).wait()
    }

    /// Runs spendgate to its end, and asks for a JSON report.
    #[track_caller]
    pub fn judge(&self, line: &str) -> Outcome {
        let (options, command) = line.split_at(line.find(" -- ").unwrap_or(line.len()));
        self.spendgate(&format!("{options} --report REPORT{command}"))
    }

    /// Starts spendgate. `line` is split at spaces, and the word `AGENT` stands for the agent's command.
    pub fn spawn(&self, line: &str) -> Running {
        let output = self.output_folder();
        let mut command = self.command(&self.spendgate);
        for word in line.split_whitespace() {
            match word {
                "AGENT" => command.args(&self.agent_command),
                "REPORT" => command.arg(output.join("report.json")),
                _ => command.arg(word),
            };
        }
        Running::start(command, &output)
    }

    /// Starts `spendgate serve`, and returns it with its address.
    #[track_caller]
    pub fn serve(&self) -> (Running, String) {
        Self::listening(self.spawn("serve --port 0"))
    }

    /// Waits for a `spendgate serve` to print its address.
    #[track_caller]
    pub fn listening(mut running: Running) -> (Running, String) {
        const START: &str = "http://127.0.0.1:";
        let address = |running: &Running| {
            let stdout = running.stdout();
            let rest = stdout.split_once(START)?.1;
            Some(format!("{START}{}", &rest[..rest.find(|c: char| !c.is_ascii_digit())?]))
        };
        running.wait_until("serve prints its address", |running| address(running).is_some());
        let address = address(&running).expect("just seen");
        (running, address)
    }

    /// Runs the agent straight at the upstream, without spendgate.
    #[track_caller]
    pub fn run_agent(&self) -> Outcome {
        self.execute(&self.agent_command)
    }

    /// Runs any other program, such as git.
    #[track_caller]
    pub fn execute(&self, words: &[impl AsRef<str>]) -> Outcome {
        self.start(words).wait()
    }

    /// Starts any other program, such as a server.
    pub fn start(&self, words: &[impl AsRef<str>]) -> Running {
        let mut command = self.command(words[0].as_ref().as_ref());
        command.args(words[1..].iter().map(AsRef::as_ref));
        Running::start(command, &self.output_folder())
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", self.sandbox.path().join("home"))
            .env("TMPDIR", self.sandbox.path().join("tmp"))
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .envs(&self.variables);
        command
    }

    fn output_folder(&self) -> PathBuf {
        self.commands_run.update(|count| count + 1);
        let folder = self.sandbox.path().join("output").join(self.commands_run.get().to_string());
        fs::create_dir(&folder).expect("the sandbox is writable");
        folder
    }
}

fn collect_files(folder: &Path, files: &mut BTreeMap<PathBuf, String>) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            collect_files(&path, files);
        } else if let Ok(bytes) = fs::read(&path) {
            files.insert(path, String::from_utf8_lossy(&bytes).into_owned());
        }
    }
}
