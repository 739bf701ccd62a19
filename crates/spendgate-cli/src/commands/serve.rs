use std::sync::{Arc, Mutex, PoisonError};

use clap::Args;
use jiff::Timestamp;
use spendgate::internal::Project;
use spendgate::report::Entry;
use spendgate::{Breaker, Error, Session, Verdict};
use spendgate_core::cost::PriceBook;
use spendgate_core::report::EntryExt;
use spendgate_core::{Pricing, Record};
use spendgate_report::Counters;

use crate::options::{self, CapFlags};
use crate::proxy::{Host, Proxy, Upstreams};
use crate::{interrupt, output};

/// A session is replaced after this much, which keeps memory flat. Only the totals last.
const SESSION_REQUESTS: usize = 512;
const SESSION_BYTES: usize = 8 << 20;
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
}

impl Counts {
    fn add(&self, record: &Record) {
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
        Some(self.counts.counters.text())
    }
}

impl Serve {
    pub(super) async fn run(self) -> Result<Verdict, Error> {
        let project = options::current_project()?;
        let upstreams = Arc::new(Upstreams::resolve(&project.settings, &[])?);

        let counts = Arc::new(Counts { counters: Counters::default(), prices: project.prices.clone() });
        let totals = Totals { project, breaker: self.caps.breaker(), counts, current: Mutex::default() };
        interrupt::listen();
        let proxy = Proxy::start(self.port, upstreams.clone(), None, totals)?;
        let url = proxy.url();
        let exports =
            upstreams.variables(&url).into_iter().map(|(name, value)| format!("\n  export {name}={value}"));
        output::to_stdout(format!(
            "Listening on {url}, with totals at {url}/metrics. For the agent:{}",
            exports.collect::<String>()
        ));

        interrupt::wait().await;
        Ok(Verdict::Pass)
    }
}
