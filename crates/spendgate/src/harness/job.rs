//! What a `spendgate` command asks of the Rust tests that it starts, and what they answer.
//!
//! The two talk through a folder, which the environment names. It holds the job, a file for each answer, and what has
//! been spent so far. The tests may be threads of one process, or processes of their own.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spendgate_core::budget::{Caps, Spend};

use crate::project::write_atomically;
use crate::workflow::{ChaosJob, Storing};
use crate::{Error, RunReport};

const JOB: &str = "job.json";
const SPENT: &str = "spent.json";
const ANSWERS: &str = "answers";
const INTERRUPTED: &str = "interrupted";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The project whose scenarios are meant.
    pub root: PathBuf,
    /// The scenarios that were asked for. An empty list stands for all.
    pub names: Vec<String>,
    pub cases: Vec<String>,
    pub live: bool,
    pub advises: bool,
    /// How many runs of a scenario with `parallel = true` go at once.
    pub jobs: usize,
    /// The caps over all the runs of the command.
    pub caps: Caps,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Gate { runs: Option<usize>, only_stale: bool, against: Option<Against> },
    Refresh { runs: usize, only_stale: bool, storing: Storing },
    Chaos(ChaosJob),
}

/// The commit whose rules apply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Against {
    pub reference: String,
    /// A copy of its project.
    pub root: PathBuf,
}

/// What became of one scenario.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Judged(Vec<RunReport>),
    /// The job is not one for this scenario, for this reason.
    Skipped(String),
    /// It belongs to another project, which lies in this folder of the job's.
    Elsewhere(PathBuf),
    /// A test has used it in another way than with `gate`.
    NotGated,
    Failed(String),
}

pub struct JobFolder(pub PathBuf);

impl JobFolder {
    pub const VARIABLE: &str = "SPENDGATE_JOB";

    pub fn create(path: &Path, job: &Job) -> Result<Self, Error> {
        let folder = Self(path.to_owned());
        folder.write(JOB, job)?;
        folder.write(SPENT, &Some(Spend::default()))?;
        Ok(folder)
    }

    pub(super) fn from_environment() -> Option<Self> {
        std::env::var_os(Self::VARIABLE).filter(|path| !path.is_empty()).map(|path| Self(path.into()))
    }

    pub(super) fn job(&self) -> Result<Job, Error> {
        self.read(JOB)
    }

    pub(super) fn answer(&self, scenario: &str, answer: &Answer) -> Result<(), Error> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        self.write(&format!("{ANSWERS}/{}-{number}.json", std::process::id()), &(scenario, answer))
    }

    /// Each answer with its scenario's name, sorted by that.
    pub fn answers(&self) -> Result<Vec<(String, Answer)>, Error> {
        let files =
            fs::read_dir(self.0.join(ANSWERS)).into_iter().flatten().flatten().map(|entry| entry.path());
        let whole = files.filter(|file| file.extension().is_some_and(|extension| extension == "json"));
        let mut answers: Vec<(String, Answer)> =
            whole.map(|file| self.read(file)).collect::<Result<_, _>>()?;
        answers.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(answers)
    }

    /// Gives a scenario to the call that asks first. Returns whether that is this one.
    pub(super) fn claim(&self, scenario: &str) -> Result<bool, Error> {
        let path = self.0.join(format!("{scenario}.claim"));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            made => made.map(|_| true).map_err(|error| Error::io("write", &path, error)),
        }
    }

    /// Asks the tests to end their runs, and to store and report what they have.
    pub fn interrupt(&self) -> Result<(), Error> {
        self.write(INTERRUPTED, &true)
    }

    pub(super) fn is_interrupted(&self) -> bool {
        self.0.join(INTERRUPTED).exists()
    }

    /// Whether a test has taken a scenario, and has not answered for it yet.
    pub fn is_at_work(&self) -> Result<bool, Error> {
        let answers = self.answers()?;
        let has_answer =
            |name: &str| answers.iter().any(|(of, it)| of == name && !matches!(it, Answer::NotGated));
        let mut files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        Ok(files
            .any(|file| file.to_string_lossy().strip_suffix(".claim").is_some_and(|name| !has_answer(name))))
    }

    /// Waits until no other scenario is spending. Dropping the file ends this one's turn.
    pub(super) async fn take_turn(&self) -> Result<File, Error> {
        const POLL: Duration = Duration::from_millis(5);
        let path = self.0.join("turn.lock");
        let file = File::create(&path).map_err(|error| Error::io("write", &path, error))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(Error::io("lock", &path, error)),
                Err(TryLockError::WouldBlock) => {}
            }
            // The holder may be on this very thread, and the clock may be paused, so that both kinds of sleep are needed.
            std::thread::sleep(POLL);
            tokio::time::sleep(POLL).await;
        }
    }

    /// What the tests have spent under the caps. `None` while one is spending, or if one died in the middle of that.
    pub fn spent(&self) -> Result<Option<Spend>, Error> {
        self.read(SPENT)
    }

    pub(super) fn set_spent(&self, spent: Option<Spend>) -> Result<(), Error> {
        self.write(SPENT, &spent)
    }

    fn write(&self, file: &str, value: &impl Serialize) -> Result<(), Error> {
        let text = serde_json::to_string(value)
            .map_err(|error| Error::new(format!("cannot write {file}: {error}")))?;
        write_atomically(&self.0.join(file), &text)
    }

    fn read<T: DeserializeOwned>(&self, file: impl AsRef<Path>) -> Result<T, Error> {
        let path = self.0.join(file);
        serde_json::from_slice(&fs::read(&path).map_err(|error| Error::io("read", &path, error))?).map_err(|error| {
            Error::new(format!(
                "the spendgate command and the spendgate crate do not understand each other ({error}); use the same release of both"
            ))
        })
    }
}
