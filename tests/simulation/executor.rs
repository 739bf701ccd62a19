//! Runs the project's tests once, as pytest with its plugin would, or as a plain program.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use spendgate::Session;

use crate::agent::{Agent, Index, Raised, Transcript};
use crate::engine::{Outcome, Plugin};
use crate::history::Accident;
use crate::project::{Project, Runner, Trait};
use crate::provider::{Connection, LONG_TIMEOUT, Provider, SHORT_TIMEOUT};
use crate::service::Service;

/// What a test takes beside its calls, so that a timeout can also cut a replay short.
const TEST_TIME: Duration = Duration::from_millis(900);

/// How every key starts.
pub(crate) const SECRET_START: &str = "q7Zx41LmKp";

pub(crate) fn new_secret() -> String {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    format!("{SECRET_START}{:012}", ISSUED.fetch_add(1, Ordering::Relaxed))
}

/// The project's command, on a machine where an accident may happen.
pub(crate) struct Command<'a> {
    project: &'a Project,
    pub(crate) accident: Option<Accident>,
    pub(crate) provider: Provider,
    pub(crate) service: Service,
    /// The key in its environment, if the project has one.
    pub(crate) secret: Option<String>,
    /// What each case did in the latest run. A fixture has a transcript for each time that it was set up.
    transcripts: RefCell<Vec<(String, Rc<RefCell<Transcript>>)>>,
    has_failed: Cell<bool>,
    /// The latest run came to its end, and no test failed.
    pub(crate) has_passed: Cell<bool>,
    pub(crate) has_died: Cell<bool>,
}

/// What one process keeps between its tests.
struct Process {
    session: Session,
    plugin: Option<Plugin>,
    index: Option<Result<Index, Raised>>,
    has_closed_connection: bool,
}

impl<'a> Command<'a> {
    pub(crate) fn new(project: &'a Project, accident: Option<Accident>) -> Self {
        let provider = Provider::default();
        if let Some(Accident::ProviderError { test, times }) = accident {
            // Within one case, the next test's greeting cannot be told from a retry of one that failed.
            let spares_greeting = project.runner == Runner::NoCases;
            provider.overload(project.test_name(test % project.tests.len()), times, spares_greeting);
        }
        Self {
            project,
            accident,
            provider,
            service: Service::default(),
            secret: project.has(Trait::RepeatsSecret).then(new_secret),
            transcripts: RefCell::default(),
            has_failed: Cell::new(false),
            has_passed: Cell::new(false),
            has_died: Cell::new(false),
        }
    }

    pub(crate) fn with(project: &'a Project, provider: Provider) -> Self {
        Self { provider, ..Self::new(project, None) }
    }

    /// The same command with transcripts of its own.
    pub(crate) fn aside(&self) -> Self {
        Self {
            provider: self.provider.clone(),
            service: self.service.clone(),
            secret: self.secret.clone(),
            ..Self::new(self.project, self.accident)
        }
    }

    /// The cases that started in the latest run. Of a fixture's set-ups, one that went wrong is kept.
    pub(crate) fn transcripts(&self) -> BTreeMap<String, Transcript> {
        let all = self.transcripts.borrow();
        let mut all = Vec::from_iter(all.iter().map(|(name, case)| (name.clone(), case.borrow().clone())));
        all.sort_by_key(|(_, case)| !case.has_passed || case.unanswered > 0);
        let mut by_name = BTreeMap::new();
        by_name.extend(all);
        by_name
    }

    /// The latest run as one case.
    pub(crate) fn whole_transcript(&self) -> Transcript {
        let mut whole = Transcript { has_passed: self.has_passed.get(), ..Transcript::default() };
        let mut parts = self.transcripts.borrow().clone();
        // The documents are embedded before the first call of the test that needs them.
        if let Some(index) = parts.iter().position(|(name, _)| name == self.project.index_name()) {
            parts.swap(index - 1, index);
        }
        for part in parts.iter().map(|(_, part)| part.borrow()) {
            whole.exchanges.extend(part.exchanges.iter().cloned());
            whole.asked.extend(&part.asked);
            whole.unanswered += part.unanswered;
            whole.met_broken_tool |= part.met_broken_tool;
        }
        whole
    }

    /// Says whether every test passed or was skipped.
    pub(crate) async fn run(&self, session: &Session) -> bool {
        self.transcripts.take();
        self.has_failed.set(false);
        self.has_passed.set(false);
        let (tests, mut skipped_module) = (&self.project.tests, None);
        if let Some(Accident::SkippedModule(test)) = self.accident {
            skipped_module = Some(tests[test % tests.len()].module);
        }
        let collected =
            Vec::from_iter((0..tests.len()).filter(|&at| Some(tests[at].module) != skipped_module));
        let start_process = || {
            let plugin = matches!(self.project.runner, Runner::Plugin { .. }).then(|| Plugin::start(session));
            if let Some(plugin) = &plugin {
                if let Some(module) = skipped_module {
                    plugin.end(&self.project.module_path(module), Outcome::Skipped, &[]);
                }
                plugin.collected(collected.iter().map(|&test| self.project.test_name(test)).collect());
            }
            let session = plugin.as_ref().map_or(session.clone(), Plugin::session);
            Process { session, plugin, index: None, has_closed_connection: false }
        };
        let queue = RefCell::new(VecDeque::from(collected.clone()));
        let work = async |mut process: Process| {
            while !(self.has_failed.get() && self.project.has(Trait::StopsAtFirstFailure)) {
                let Some(test) = queue.borrow_mut().pop_front() else { break };
                if !self.run_test(&mut process, test).await {
                    process = start_process();
                }
            }
        };
        let workers = if let Runner::Plugin { workers } = self.project.runner { workers } else { 1 };
        join_all((0..workers).map(|_| work(start_process()))).await;
        self.has_passed.set(!self.has_failed.get());
        self.has_passed.get()
    }

    /// Says whether the process is still alive.
    async fn run_test(&self, process: &mut Process, position: usize) -> bool {
        let (test, name) = (&self.project.tests[position], self.project.test_name(position));
        let is_struck = |struck: usize| struck % self.project.tests.len() == position;
        let (fails_after, dies) = match self.accident {
            Some(Accident::FailingTest { test, after_calls }) if is_struck(test) => {
                (Some(after_calls), false)
            }
            Some(Accident::DeadWorker { test, after_calls }) if is_struck(test) => (Some(after_calls), true),
            _ => (None, false),
        };
        if let Some(plugin) = &process.plugin {
            plugin.start_test(&name);
            if matches!(self.accident, Some(Accident::SkippedTest(test)) if is_struck(test)) {
                plugin.end(&name, Outcome::Skipped, &[]);
                return true;
            }
        }
        let transcript = self.new_transcript(&name);
        let (mut uses, mut index) = (Vec::new(), Ok(Index::new()));
        if self.project.searches(test) {
            uses.push(self.project.index_name().to_owned());
            index = self.set_up_index(process, &name).await;
        }
        let mut result = match index {
            _ if std::mem::take(&mut process.has_closed_connection) => Err(Raised::Assertion),
            Ok(index) => {
                let agent = self.agent(process, &name, &transcript);
                agent.run_test(test, &index, fails_after.unwrap_or(usize::MAX)).await
            }
            Err(raised) => Err(raised),
        };
        process.has_closed_connection =
            result == Err(Raised::NoAnswer) && self.project.has(Trait::SharesConnection);
        tokio::time::sleep(TEST_TIME).await;
        if dies {
            self.has_died.set(true);
            self.has_failed.set(true);
            return false;
        }
        if fails_after.is_some() {
            result = Err(Raised::Assertion);
        }
        transcript.borrow_mut().has_passed = result.is_ok();
        let outcome = match (result, &process.plugin) {
            (Ok(()), _) => Outcome::Passed,
            (Err(_), Some(plugin)) if plugin.must_skip(&name, &uses) => Outcome::Skipped,
            (Err(raised), _) => {
                self.has_failed.set(true);
                Outcome::Failed(format!("{raised:?}"))
            }
        };
        if let Some(plugin) = &process.plugin {
            plugin.end(&name, outcome, &uses);
        }
        true
    }

    /// A process embeds the documents once, inside the first test that needs them.
    async fn set_up_index(&self, process: &mut Process, test: &str) -> Result<Index, Raised> {
        if let Some(index) = &process.index {
            return index.clone();
        }
        let name = self.project.index_name();
        let transcript = self.new_transcript(name);
        if let Some(plugin) = &process.plugin {
            plugin.start_fixture(name, test);
        }
        let index = self.agent(process, name, &transcript).build_index().await;
        transcript.borrow_mut().has_passed = index.is_ok();
        if let Some(plugin) = &process.plugin {
            plugin.end(name, Outcome::Passed, &[]);
        }
        process.index.insert(index).clone()
    }

    fn new_transcript(&self, case: &str) -> Rc<RefCell<Transcript>> {
        let transcript = Rc::<RefCell<Transcript>>::default();
        self.transcripts.borrow_mut().push((case.to_owned(), transcript.clone()));
        transcript
    }

    fn agent<'b>(&'b self, process: &Process, case: &str, transcript: &'b RefCell<Transcript>) -> Agent<'b> {
        let connection = Connection {
            session: process.session.clone(),
            provider: self.provider.clone(),
            service: self.service.clone(),
            case: case.to_owned(),
            sends_header: self.project.runner == Runner::Headers,
            secret: self.secret.clone(),
            has_slow_replies: self.project.has(Trait::HasSlowReplies),
            timeout: if self.accident == Some(Accident::ImpatientClient) {
                SHORT_TIMEOUT
            } else {
                LONG_TIMEOUT
            },
            states_timeout: self.project.has(Trait::StatesTimeout),
        };
        let has_broken_tool = self.accident == Some(Accident::BrokenTool);
        Agent { project: self.project, connection: Some(connection), has_broken_tool, transcript }
    }
}
