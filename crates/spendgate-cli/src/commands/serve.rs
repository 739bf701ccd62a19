use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use spendgate::internal::Project;
use spendgate::report::Entry;
use spendgate::{Breaker, Error, Session, Verdict};
use spendgate_core::cost::PriceBook;
use spendgate_core::{Pricing, Record};
use spendgate_report::Counters;

use crate::options::{self, CapFlags};
use crate::proxy::{Host, Proxy, Upstreams};
use crate::{interrupt, output};

/// A session is replaced after this much, which keeps memory flat. Only the totals last.
const SESSION_REQUESTS: usize = 512;
const SESSION_BYTES: usize = 8 << 20;
/// Loading the prices takes most of the time to start, so a client that is already waiting goes first.
const PRICES_AFTER: Duration = Duration::from_millis(50);

/// Run the metering proxy alone, with Prometheus metrics at /metrics
#[derive(Args, Debug)]
#[command(after_help = "Example:\n  spendgate serve --port 8787 --max-cost 20")]
pub(crate) struct Serve {
    /// The port on 127.0.0.1. With 0, a free one is taken
    #[arg(long, value_name = "N", default_value_t = 8787)]
    port: u16,
    #[command(flatten)]
    caps: CapFlags,
}

struct Totals {
    project: Project,
    breaker: Option<Breaker>,
    counts: Arc<Counts>,
    /// With the requests and bytes that it has taken.
    current: Mutex<Option<(Session, usize, usize)>>,
}

struct Counts {
    counters: Counters,
    prices: Arc<PriceBook>,
    /// Records wait here until the prices are loaded, so that their replies need not. Then it is `None`.
    early: Mutex<Option<Vec<Record>>>,
}

impl Counts {
    fn add(&self, record: &Record) {
        match &mut *self.early.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(early) => early.push(record.clone()),
            None => self.count(record),
        }
    }

    /// On the proxy's own thread, where connections can reuse the 9 MB that decoding the table frees.
    fn load_prices(&self) {
        PriceBook::preload();
        let early = self.early.lock().unwrap_or_else(PoisonError::into_inner).take();
        early.iter().flatten().for_each(|record| self.count(record));
    }

    fn count(&self, record: &Record) {
        let cost = Pricing { book: &self.prices, date: Timestamp::now() }.cost(record);
        self.counters.add(&Entry::of(record, &[], cost));
    }
}

impl Totals {
    fn new_session(&self) -> Session {
        let counts = self.counts.clone();
        let session = self.project.session().observer(Arc::new(move |record| counts.add(record)));
        self.breaker.iter().cloned().fold(session, |session, breaker| session.breaker(breaker)).build()
    }
}

impl Host for Totals {
    fn session(&self, size: usize) -> Session {
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|(_, requests, bytes)| *requests >= SESSION_REQUESTS || *bytes >= SESSION_BYTES);
        let (session, requests, bytes) = current.get_or_insert_with(|| (self.new_session(), 0, 0));
        (*requests, *bytes) = (*requests + 1, *bytes + size);
        session.clone()
    }

    fn metrics(&self) -> Option<String> {
        self.counts.load_prices();
        Some(self.counts.counters.text())
    }
}

impl Serve {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let upstreams = Arc::new(Upstreams::resolve(&project.settings)?);

        let (prices, early) = (project.prices.clone(), Mutex::new(Some(Vec::new())));
        let counts = Arc::new(Counts { counters: Counters::default(), prices, early });
        let totals = Totals {
            project,
            breaker: self.caps.breaker(),
            counts: counts.clone(),
            current: Mutex::default(),
        };
        interrupt::listen();
        let proxy = Proxy::start(self.port, upstreams.clone(), totals)?;
        let url = proxy.url();
        let exports =
            upstreams.variables(&url).into_iter().map(|(name, value)| format!("\n  export {name}={value}"));
        output::to_stdout(format!(
            "Listening on {url}, with totals at {url}/metrics. For the agent:{}",
            exports.collect::<String>()
        ));
        tokio::time::sleep(PRICES_AFTER).await;
        counts.load_prices();
        interrupt::wait().await;
        Ok(Verdict::Pass)
    }
}
