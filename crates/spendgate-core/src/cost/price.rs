//! Turns a charge into dollars, from the bundled table or the project's own prices.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, UsageKey};
use jiff::Timestamp;

use super::OwnPrice;
use crate::ledger::{Bill, Charge, Usage, Usd};

/// Anthropic's surcharge for inference that stays in the United States, which the table lacks.
const US_ONLY_SURCHARGE: f64 = 1.1;

/// What a long-lived cache write costs, in ordinary writes, where a row has no rate for it.
const CLAUDE_LONG_WRITE: f64 = 1.6;
const OTHER_LONG_WRITE: f64 = 2.0;
/// The extras that are fees for each use. The rest are tokens, which have a rate in any case.
const FEES: [&str; 2] = ["web_searches", "storage_searches"];
const MODALITIES: [[&str; 3]; 3] = [
    ["input_audio_tokens", "cache_audio_read_tokens", "output_audio_tokens"],
    ["input_image_tokens", "cache_image_read_tokens", "output_image_tokens"],
    ["input_video_tokens", "cache_video_read_tokens", "output_video_tokens"],
];

/// Where a model's price came from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PriceRow {
    pub model: String,
    /// `provider/model` in the table, `spendgate.toml`, or `the provider's own figure`. `None` if unpriced.
    pub row: Option<String>,
    /// The row only resembles the model's name.
    pub loose: bool,
    /// The service tier that was used, if the row has no rate for it. The cost may be off by it.
    pub unlisted_tier: Option<String>,
    /// Likewise the fees, such as `web searches`.
    pub unlisted_fees: Vec<String>,
}

impl PriceRow {
    /// All that the row has no rate for, in words.
    pub fn unlisted(&self) -> Vec<String> {
        let tier = self.unlisted_tier.iter().map(|tier| format!("service tier `{tier}`"));
        tier.chain(self.unlisted_fees.iter().cloned()).collect()
    }
}

#[derive(Clone, Debug)]
struct TableRow {
    provider: String,
    /// The name that found the row, which may be an alias.
    name: String,
    id: String,
    loose: bool,
}

type RowKey = (Option<String>, String);

#[derive(Debug, Default)]
pub struct PriceBook {
    own: BTreeMap<String, OwnPrice>,
    rows: Mutex<HashMap<RowKey, Option<TableRow>>>,
}

enum Rates<'a> {
    Own(&'a OwnPrice),
    Table(TableRow),
}

impl PriceBook {
    pub fn new(own: &BTreeMap<String, OwnPrice>) -> Self {
        let own = own.iter().map(|(model, price)| (model.to_lowercase(), price.clone())).collect();
        Self { own, rows: Mutex::default() }
    }

    /// Decodes the bundled table, which takes long enough to be worth doing while an agent starts.
    pub fn preload() {
        let _ = Calculator::bundled();
    }

    /// `None` if any part of the bill is unknown or has no price.
    pub fn cost(&self, bill: &Bill, date: Timestamp) -> Option<Usd> {
        bill.usage()?;
        bill.charges.iter().map(|charge| self.cost_of_calls(charge, 1, date)).sum()
    }

    /// Prices a charge that is the sum of several calls in one price tier.
    pub fn cost_of_calls(&self, charge: &Charge, calls: u64, date: Timestamp) -> Option<Usd> {
        if let Some(quote) = charge.quote.filter(|quote| quote.usage == charge.usage) {
            return Some(quote.cost_usd);
        }
        let listed = |usage| self.listed_cost(charge, usage, calls, date);
        let Some(quote) = charge.quote else { return listed(&charge.usage) };
        Some(match (listed(&charge.usage), listed(&quote.usage)) {
            (Some(now), Some(quoted)) => (quote.cost_usd + now).saturating_sub(quoted),
            _ => {
                let growth = charge.usage.total_tokens() as f64 / quote.usage.total_tokens().max(1) as f64;
                quote.cost_usd.scaled(growth)
            }
        })
    }

    pub fn row(&self, charge: &Charge) -> PriceRow {
        let (row, loose) = match self.rates(charge) {
            _ if charge.quote.is_some() => (Some("the provider's own figure".into()), false),
            Some(Rates::Own(_)) => (Some("spendgate.toml".into()), false),
            Some(Rates::Table(row)) => (Some(format!("{}/{}", row.provider, row.id)), row.loose),
            None => (None, false),
        };
        let (unlisted_tier, unlisted_fees) =
            if row.is_some() && charge.quote.is_none() { self.unlisted(charge) } else { Default::default() };
        PriceRow { model: charge.model.clone(), row, loose, unlisted_tier, unlisted_fees }
    }

    /// The model's context window in tokens, if the table has it.
    pub(crate) fn window(&self, charge: &Charge) -> Option<u64> {
        let row = match self.rates(charge)? {
            Rates::Table(row) => row,
            Rates::Own(_) => self.table_row(charge.provider_url.as_deref(), &charge.model)?,
        };
        let providers = Calculator::bundled().providers();
        // A provider may borrow another's row.
        let rows = providers.flat_map(|provider| provider.models().map(move |model| (provider.id(), model)));
        let (_, model) =
            rows.filter(|(_, it)| it.id() == row.id).max_by_key(|(id, _)| *id == row.provider)?;
        model.context_window()
    }

    /// The tier and fees without which the charge would cost just the same.
    fn unlisted(&self, charge: &Charge) -> (Option<String>, Vec<String>) {
        let cost = |charge: &Charge| self.listed_cost(charge, &charge.usage, 1, Timestamp::MAX);
        let is_ignored = |remove: &dyn Fn(&mut Charge)| {
            let mut without = charge.clone();
            remove(&mut without);
            cost(charge).is_some_and(|with| with > Usd::ZERO && Some(with) == cost(&without))
        };
        // A project's own rates hold for whichever tier it uses.
        let tier = charge.terms.get("service_tier").filter(|_| {
            matches!(self.rates(charge), Some(Rates::Table(_)))
                && is_ignored(&|charge| charge.terms.retain(|term, _| term != "service_tier"))
        });
        let fees = FEES.into_iter().filter(|fee| {
            charge.extras.contains_key(*fee)
                && is_ignored(&|charge| charge.extras.retain(|extra, _| extra != fee))
        });
        (tier.cloned(), fees.map(|fee| fee.replace('_', " ")).collect())
    }

    fn listed_cost(&self, charge: &Charge, usage: &Usage, calls: u64, date: Timestamp) -> Option<Usd> {
        let dollars = match self.rates(charge)? {
            Rates::Own(price) => price.dollars(usage, &charge.extras, calls),
            Rates::Table(row) => table_dollars(&row, charge, usage, calls, date)?,
        };
        Usd::from_dollars(dollars)
    }

    fn rates(&self, charge: &Charge) -> Option<Rates<'_>> {
        let names = || std::iter::once(&charge.model).chain(&charge.asked_model).map(|n| n.to_lowercase());
        let own = names().find_map(|name| self.own.get(&name).or_else(|| self.own.get(undated(&name))));
        match own {
            Some(OwnPrice { same_as: Some(alias), .. }) => self.table_row(None, alias).map(Rates::Table),
            Some(price) => Some(Rates::Own(price)),
            None => self.table_row(charge.provider_url.as_deref(), &charge.model).map(Rates::Table),
        }
    }

    fn table_row(&self, url: Option<&str>, model: &str) -> Option<TableRow> {
        let mut rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (url.map(str::to_owned), model.to_owned());
        rows.entry(key)
            .or_insert_with(|| find_row(url, model).or_else(|| row_of_snapshot(url, model)))
            .clone()
    }
}

/// Whether the bundled table has a price for this name.
pub(crate) fn is_listed(model: &str) -> bool {
    find_row(None, model).is_some()
}

/// The row of a snapshot that the table does not list. Short endings such as `-2512` often name a new model.
fn row_of_snapshot(url: Option<&str>, model: &str) -> Option<TableRow> {
    let row = find_row(url, undated(model))?;
    let has_full_date = model.len() - undated(model).len() > "-latest".len();
    Some(TableRow { loose: row.loose || !has_full_date, ..row })
}

fn find_row(url: Option<&str>, model: &str) -> Option<TableRow> {
    let provider = url.and_then(|url| Calculator::bundled().find_provider(None, Some(url)).ok().flatten());
    let probe = |name: &str| -> Option<PriceCalculation> {
        let usage = [(UsageKey::INPUT_TOKENS, 1000.0), (UsageKey::OUTPUT_TOKENS, 1000.0)].into();
        let mut request = PriceRequest::new(name, &usage);
        // The table does not tell the maker of these by their name.
        let maker = name.starts_with("text-embedding-").then_some("openai");
        request.provider_id = provider.map(|provider| provider.id()).or(maker);
        genai_prices::calculate(&request).ok()
    };
    // Many rows have no prices at all. Only a name that says so is believed to be free.
    let found = probe(model).filter(|found| found.total_price > 0.0 || model.ends_with(":free"))?;
    // A row that would take any ending has not declared this name as one of its own.
    let takes_any_ending = probe(&format!("{model}-zzz")).is_some_and(|row| row.model_id == found.model_id);
    let loose = takes_any_ending && plain_name(model) != plain_name(&found.model_id);
    Some(TableRow { provider: found.provider_id, name: model.to_owned(), id: found.model_id, loose })
}

fn table_dollars(row: &TableRow, charge: &Charge, usage: &Usage, calls: u64, date: Timestamp) -> Option<f64> {
    let calls = calls.max(1) as f64;
    let of_mean_call = |usage: &Usage, extras: &BTreeMap<String, u64>| {
        // The size of one call picks the tier, so the mean call is priced.
        let mut mean = genai_prices::Usage::new();
        for (key, count) in table_counts(usage, extras) {
            mean.insert(key, count as f64 / calls);
        }
        let mut request = PriceRequest::new(&row.name, &mean).with_provider_id(&row.provider);
        let since_epoch = std::time::Duration::from_secs(date.as_second().max(0).unsigned_abs());
        request.timestamp = std::time::UNIX_EPOCH.checked_add(since_epoch);
        request.price_context =
            charge.terms.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        Some(genai_prices::calculate(&request).ok()?.total_price)
    };
    let mut dollars = of_mean_call(usage, &charge.extras)?;
    if usage.long_cache_write_tokens > 0 {
        // A prompt of the same size that is all written shows the rates of its tier.
        let prompt = usage.input_tokens;
        let written =
            |long| of_mean_call(&Usage::new(prompt, 0).with_cache(0, prompt, long), &BTreeMap::new());
        let ordinary = written(0)?;
        if written(prompt)? == ordinary {
            let factor = if row.id.contains("claude") { CLAUDE_LONG_WRITE } else { OTHER_LONG_WRITE };
            dollars +=
                ordinary * (factor - 1.0) * usage.long_cache_write_tokens as f64 / prompt.max(1) as f64;
        }
    }
    let us_only = charge.terms.get("inference_geo").is_some_and(|geo| geo == "us");
    Some(dollars * calls * if us_only { US_ONLY_SURCHARGE } else { 1.0 })
}

/// The counts under the table's keys.
///
/// The table refuses parts that do not fit their whole, and an overlap that is not given. Providers leave
/// out how much of the cache is audio, and replay changes the wholes, so the parts are made to fit.
fn table_counts(usage: &Usage, extras: &BTreeMap<String, u64>) -> Vec<(UsageKey, u64)> {
    let mut extras = extras.clone();
    let (mut fresh_left, mut read_left) = (usage.fresh_input_tokens(), usage.cache_read_tokens);
    let mut output_left = usage.output_tokens.saturating_sub(usage.reasoning_tokens);
    let take = |left: &mut u64, wanted: u64| {
        let taken = wanted.min(*left);
        *left -= taken;
        taken
    };
    for [input, read, output] in MODALITIES {
        if let Some(&total) = extras.get(input) {
            let known = take(&mut read_left, extras.get(read).map_or(0, |&count| count.min(total)));
            let fresh = take(&mut fresh_left, total - known);
            let cached = known + take(&mut read_left, total - known - fresh);
            extras.extend([(input.to_owned(), fresh + cached), (read.to_owned(), cached)]);
        } else {
            extras.remove(read);
        }
        if let Some(count) = extras.get_mut(output) {
            *count = take(&mut output_left, *count);
        }
    }
    let tokens = [
        (UsageKey::INPUT_TOKENS, usage.input_tokens),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens),
        (UsageKey::CACHE_WRITE_1H_TOKENS, usage.long_cache_write_tokens),
        (UsageKey::OUTPUT_TOKENS, usage.output_tokens),
        (UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning_tokens),
    ];
    let extras = extras.into_iter().map(|(key, count)| (UsageKey::from(key), count));
    tokens.into_iter().filter(|(_, count)| *count > 0).chain(extras).collect()
}

/// A model's name without its snapshot date or `-latest`.
fn undated(name: &str) -> &str {
    let name = name.strip_suffix("-latest").unwrap_or(name);
    let fits = |shape: &str| {
        let start = name.len().checked_sub(shape.len())?;
        let mut pairs = name.as_bytes()[start..].iter().zip(shape.bytes());
        pairs.all(|(&c, s)| if s == b'0' { c.is_ascii_digit() } else { c == s }).then(|| &name[..start])
    };
    ["-0000-00-00", "-00000000", "@00000000", "-0000"].into_iter().find_map(fits).unwrap_or(name)
}

/// A model's name without the vendor, region, date and punctuation that vary between catalogues.
fn plain_name(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let regions = ["regional.", "global.", "us.", "us-gov.", "eu.", "apac.", "au.", "jp."];
    let name = regions.iter().find_map(|region| name.strip_prefix(region)).unwrap_or(&name);
    undated(name).replace('.', "-").trim_end_matches("-0").to_owned()
}
