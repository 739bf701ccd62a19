//! The `.env` file from which an agent takes its keys.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use adotenv::{DiagnosticCode, Dialect, Severity};
use encoding_rs_io::DecodeReaderBytes;
use http::Uri;
use spendgate::Error;
use spendgate::internal::{LoadedScenario, Project};
use spendgate_core::util::{DUMMY_KEY, Scrubber};

use super::Launch;
use crate::proxy::Surroundings;

const MAX_BYTES: usize = 1 << 20;

/// The file that a scenario names, or else the project's `.env`. CI usually has neither, which is no error.
#[derive(Default)]
pub(super) struct EnvFile {
    variables: BTreeMap<String, String>,
    /// Every value that a loader may find in it. python-dotenv and Node's dotenv disagree on some lines.
    readings: Vec<(String, String)>,
    /// Says which line neither of them can read. It shows no value.
    problem: Option<String>,
    is_named: bool,
}

impl EnvFile {
    pub(super) fn of(loaded: &LoadedScenario) -> Result<Self, Error> {
        let Some(file) = &loaded.scenario.env_file else {
            return Ok(Self::unnamed(&loaded.project.root.join(".env")));
        };
        let parsed = match read(&loaded.project.root.join(file)) {
            Ok(text) => Self::parse(&text),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::default(),
            Err(error) => return Err(Error::io("read", file, error)),
        };
        match &parsed.problem {
            Some(problem) => Err(Error::new(format!("{}:{problem}", file.display()))),
            None => Ok(Self { is_named: true, ..parsed }),
        }
    }

    /// A `.env` that nobody named may be anything, such as a folder with a Python environment.
    fn unnamed(path: &Path) -> Self {
        Self::parse(&read(path).unwrap_or_default())
    }

    /// Reads a line as python-dotenv does, and as Node's dotenv does where only that knows its syntax.
    fn parse(text: &str) -> Self {
        let [(node, _), (python, diagnostics)] =
            [Dialect::NODE_DOTENV, Dialect::PYTHON_DOTENV].map(|dialect| adotenv::parse_with(text, dialect));
        let [of_node, of_python] = [&node, &python].map(|document| {
            Vec::from_iter(
                document.entries().filter_map(|entry| Some((entry.line(), entry.key(), entry.value()?))),
            )
        });
        let known_to_python = of_python.iter().filter(|(.., value)| !value.starts_with('`'));
        let lines = BTreeMap::from_iter(
            of_node.iter().chain(known_to_python).map(|&(line, name, value)| (line, (name, value))),
        );

        let mut variables = BTreeMap::new();
        for &(name, value) in lines.values() {
            variables.insert(name.to_owned(), expanded(value, &variables));
        }
        let mut errors = diagnostics.iter().filter(|found| found.severity() == Severity::Error);
        let unread = errors.find(|error| {
            error.code() == DiagnosticCode::UnterminatedQuote || !lines.contains_key(&error.line())
        });
        let problem = unread.map(|error| {
            let before = lines.range(..error.line()).next_back();
            let place =
                before.map_or("the first variable".into(), |(_, (name, _))| format!("the line after {name}"));
            format!("{}: cannot read {place}; write it like NAME=\"value\"", error.line())
        });
        let readings =
            of_node.iter().chain(&of_python).map(|&(_, name, value)| (name.to_owned(), value.to_owned()));
        Self { variables, readings: readings.collect(), problem, is_named: false }
    }

    /// Whether the agent can find a value for this variable, here or in the environment.
    pub(super) fn is_set(&self, name: &str) -> bool {
        is_in_the_environment(name) || self.variables.get(name).is_some_and(|value| !value.is_empty())
    }

    /// What the agent may load from it. A file that nobody named may still have a template's text for an address.
    pub(super) fn surroundings(&self) -> Surroundings {
        let is_an_address = |value: &str| {
            value.trim().parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        };
        let is_usable = |name: &str, value: &str| match name.rsplit('_').next() {
            Some("URL" | "BASE" | "RUNTIME") => is_an_address(value),
            Some("REGION") => value.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-'),
            _ => true,
        };
        let all = self.variables.clone().into_iter();
        let file = all.filter(|(name, value)| self.is_named || is_usable(name, value)).collect();
        Surroundings { file, is_file_named: self.is_named, ..Surroundings::default() }
    }

    /// What a named file adds to the environment.
    pub(super) fn added(&self) -> Vec<(String, String)> {
        let all = self.variables.clone().into_iter();
        all.filter(|(name, _)| self.is_named && !is_in_the_environment(name)).collect()
    }

    /// Returns a scrubber that knows the environment, this file, and the usual files of the folders that a run uses.
    pub(super) fn scrubber(&self, root: &Path, launch: &Launch) -> Scrubber {
        let mut scrubber = Project::scrubber();
        for (name, _) in launch.variables.iter().filter(|(_, value)| value == DUMMY_KEY) {
            scrubber.hide_variable(name);
        }
        let mut usual = Vec::from_iter(
            [".env.local", ".env"].iter().flat_map(|name| [root.join(name), launch.folder.join(name)]),
        );
        usual.dedup();
        let usual = Vec::from_iter(usual.iter().map(|path| Self::unnamed(path)));
        for file in usual.iter().chain(self.is_named.then_some(self)) {
            file.readings.iter().for_each(|(name, value)| scrubber.add_if_credential(name, value));
            file.variables.iter().for_each(|(name, value)| scrubber.add_variable(name, value));
        }
        scrubber
    }
}

/// What a command that has no scenario finds in this project.
pub(crate) fn surroundings_of(project: &Project) -> Surroundings {
    EnvFile::unnamed(&project.root.join(".env")).surroundings()
}

fn is_in_the_environment(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(File::open(path)?).take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Fills in `${NAME}` and `${NAME:-default}`, as python-dotenv does. Any other `$` is text.
fn expanded(value: &str, earlier: &BTreeMap<String, String>) -> String {
    let (mut whole, mut rest) = (String::new(), value);
    while whole.len() < MAX_BYTES
        && let Some((before, after)) = rest.split_once("${")
        && let Some((reference, after)) = after.split_once('}')
    {
        let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
        let found = std::env::var(name).ok().or_else(|| earlier.get(name).cloned());
        whole.extend([before, found.as_deref().unwrap_or(default)]);
        rest = after;
    }
    whole + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_as_the_loaders_read_it() {
        for (text, value) in [
            ("SHOP=Bob's Garden\nA=x", "x"),
            ("A=Mu7$Qx2", "Mu7$Qx2"),
            ("A={\"a\":1}", "{\"a\":1}"),
            ("export A = two words # why", "two words"),
            ("A=ab#cd", "ab#cd"),
            ("A=C:\\new\\keys", "C:\\new\\keys"),
            ("A=\"one\\ntwo \\\"2\\\"\"", "one\ntwo \"2\""),
            ("A='one\ntwo'\r\nB=1", "one\ntwo"),
            ("A=`it's \"both\"`", "it's \"both\""),
            ("A: yaml", "yaml"),
            ("A=1\nA=2", "2"),
            ("OWN_HOST=db\nA=${OWN_HOST}:${OWN_PORT:-5432}", "db:5432"),
        ] {
            let file = EnvFile::parse(text);
            assert_eq!((file.variables["A"].as_str(), file.problem), (value, None), "{text}");
        }
    }
}
