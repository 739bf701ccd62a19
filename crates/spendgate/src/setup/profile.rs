//! Which faults strike, and when.

use std::time::Duration;

use spendgate_core::chaos::{self, Schedule};
use spendgate_core::ledger::{FaultKind, Variant};
use toml::{Table, Value};

use super::table::{inner, invalid, read, set, time};
use crate::Error;

/// One kind of fault, and the calls that it strikes. Unless it is narrowed, it strikes each call's first attempt.
///
/// A *call* is a request together with its retries. Calls are numbered from 1, for models and for tools apart.
///
/// ```
/// use std::time::Duration;
/// use spendgate::{Fault, FaultKind};
///
/// let two_rate_limits = Fault::rate_limit().times(2).retry_after(Duration::from_secs(5));
/// let lost_refund = Fault::new(FaultKind::ToolTimeout).tool("refund");
/// let flaky = Fault::new(FaultKind::ServerError).probability(0.2);
/// # spendgate::ChaosLayer::new([two_rate_limits, lost_refund, flaky]).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Fault(Table);

impl Fault {
    /// Makes a fault of any kind.
    pub fn new(kind: FaultKind) -> Self {
        Self(Table::new()).with("kind", kind)
    }

    /// Makes a fault in which the provider refuses a model request, bills nothing, and asks for a wait of 1 s.
    pub fn rate_limit() -> Self {
        Self::new(FaultKind::RateLimit)
    }

    /// Makes a fault in which the provider bills a reply, is silent for 2 s, and then breaks the connection.
    pub fn timeout() -> Self {
        Self::new(FaultKind::Timeout)
    }

    /// Makes a fault in which the provider bills a reply, which arrives as broken JSON.
    pub fn malformed_json() -> Self {
        Self::new(FaultKind::MalformedJson)
    }

    /// Strikes this many attempts in a row, at each call that it selects.
    pub fn times(self, attempts: u32) -> Self {
        self.with("times", attempts)
    }

    /// Strikes every attempt.
    pub fn always(self) -> Self {
        self.with("times", "always")
    }

    /// Selects only the call with this number.
    pub fn call(self, number: u32) -> Self {
        self.with("call", number)
    }

    /// Selects each call by this chance, from 0 to 1. The profile's [seed](Profile::seed) decides which.
    pub fn probability(self, chance: f64) -> Self {
        self.with("probability", chance)
    }

    /// Begins this long after the first request.
    pub fn after(self, start: Duration) -> Self {
        self.with("from", time(start))
    }

    /// Ends this long after the first request. Until then it strikes every attempt, as an outage does.
    pub fn until(self, end: Duration) -> Self {
        self.with("until", time(end))
    }

    /// Selects only requests for a model whose name fits. Here and in the other patterns, `*` stands for any text.
    pub fn model(self, pattern: &str) -> Self {
        self.with("model", pattern)
    }

    /// Selects only requests to a host whose name fits.
    pub fn upstream(self, pattern: &str) -> Self {
        self.with("upstream", pattern)
    }

    /// Selects only the requests of an agent whose id fits.
    pub fn agent(self, pattern: &str) -> Self {
        self.with("agent", pattern)
    }

    /// Selects only calls of a tool whose name fits.
    pub fn tool(self, pattern: &str) -> Self {
        self.with("tool", pattern)
    }

    /// Selects only calls in a [case](crate::Session::case) whose name fits.
    pub fn case(self, pattern: &str) -> Self {
        self.with("case", pattern)
    }

    /// Sets the wait that the error asks for.
    pub fn retry_after(self, wait: Duration) -> Self {
        self.with("retry_after", time(wait))
    }

    /// Sets how long a silence lasts.
    pub fn duration(self, silence: Duration) -> Self {
        self.with("duration", time(silence))
    }

    /// Makes the silence of a timeout or a stalled stream last until the agent gives up.
    pub fn endless(mut self) -> Self {
        self.0.insert("endless".into(), true.into());
        self
    }

    /// Strikes a stream before its content, and not in the middle.
    pub fn at_start(self) -> Self {
        self.with("at", "start")
    }

    /// Strikes a stream after its content, and not in the middle.
    pub fn at_end(self) -> Self {
        self.with("at", "end")
    }

    /// Fails a run that sends more requests than this into the fault, which tests the agent's own circuit breaker.
    pub fn max_requests(self, requests: usize) -> Self {
        self.with("max_requests", requests)
    }

    /// Sets the way in which a tool's fault strikes, such as before the tool has had its effect.
    pub fn variant(self, variant: Variant) -> Self {
        self.with("variant", variant)
    }

    /// Sets the size of the result that [`FaultKind::ToolOversized`] makes.
    pub fn bytes(self, bytes: usize) -> Self {
        self.with("bytes", bytes)
    }

    fn with(mut self, key: &str, value: impl ToString) -> Self {
        set(&mut self.0, key, value);
        self
    }
}

/// A list of faults, as in a file in `chaos-profiles/`. Faults at the same call take their turns in order.
///
/// Whatever takes a profile also takes a [`FaultKind`], a [`Fault`], or an array of faults. A profile is checked
/// when it is handed over.
///
/// ```
/// use spendgate::{ChaosLayer, Fault, Profile};
///
/// let profile = Profile::new().fault(Fault::rate_limit().probability(0.3)).fault(Fault::timeout().call(2)).seed(7);
/// let chaos = ChaosLayer::new(profile)?;
/// # Ok::<(), spendgate::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Profile {
    settings: Table,
    faults: Vec<Table>,
    seed: u64,
}

impl Profile {
    /// Makes a profile with no faults yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a fault.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault.0);
        self
    }

    /// Sets the seed. The same seed gives the same faults. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Fails a scenario's agent that gives up. Otherwise it may, provided that it says so.
    pub fn must_complete(mut self) -> Self {
        set(&mut self.settings, "expect", "complete");
        self
    }

    /// Rate-limits model requests by a quota that refills steadily, as a provider's does.
    pub fn requests_per_minute(mut self, requests: u64) -> Self {
        set(inner(&mut self.settings, "quota"), "requests_per_minute", requests);
        self
    }

    /// Rate-limits model requests by a quota of input tokens that refills steadily, as a provider's does.
    pub fn tokens_per_minute(mut self, tokens: u64) -> Self {
        set(inner(&mut self.settings, "quota"), "tokens_per_minute", tokens);
        self
    }

    pub(crate) fn schedule(self) -> Result<Schedule, Error> {
        let Self { mut settings, faults, seed } = self;
        if faults.is_empty() && !settings.contains_key("quota") {
            return Err(invalid("the profile", "it has no faults; add one with `fault`"));
        }
        let kinds = Vec::from_iter(faults.iter().filter_map(|fault| fault["kind"].as_str()));
        let name = if kinds.is_empty() { "a quota".into() } else { kinds.join(" and ") };
        settings.insert("fault".into(), Value::Array(faults.into_iter().map(Value::Table).collect()));
        Ok(Schedule {
            profile: read("the profile", &settings, |text| chaos::Profile::parse(&name, text))?,
            seed,
        })
    }
}

impl FromIterator<Fault> for Profile {
    fn from_iter<I: IntoIterator<Item = Fault>>(faults: I) -> Self {
        faults.into_iter().fold(Self::new(), Self::fault)
    }
}

impl<const N: usize> From<[Fault; N]> for Profile {
    fn from(faults: [Fault; N]) -> Self {
        Self::from_iter(faults)
    }
}

impl From<Fault> for Profile {
    fn from(fault: Fault) -> Self {
        Self::new().fault(fault)
    }
}

impl From<FaultKind> for Profile {
    fn from(kind: FaultKind) -> Self {
        Fault::new(kind).into()
    }
}
