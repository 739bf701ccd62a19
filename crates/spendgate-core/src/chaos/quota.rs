//! A provider's requests-and-tokens-per-minute quota, which refills steadily.

use std::time::Duration;

use super::Quota;

#[derive(Clone, Debug)]
pub struct QuotaBucket {
    requests: Option<Allowance>,
    tokens: Option<Allowance>,
    refilled_at: Duration,
}

/// What is left of one limit.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub per_minute: f64,
    pub left: f64,
}

impl Allowance {
    fn until_it_has(&self, amount: f64) -> Duration {
        Duration::from_secs_f64((amount.min(self.per_minute) - self.left).max(0.0) * 60.0 / self.per_minute)
    }

    pub fn until_full(&self) -> Duration {
        self.until_it_has(self.per_minute)
    }
}

impl QuotaBucket {
    pub fn new(quota: Quota) -> Self {
        let full = |limit: u64| Allowance { per_minute: limit as f64, left: limit as f64 };
        Self {
            requests: quota.requests_per_minute.map(full),
            tokens: quota.tokens_per_minute.map(full),
            refilled_at: Duration::ZERO,
        }
    }

    /// Takes one request of this size, or says how long it must wait.
    pub fn take(&mut self, tokens: u64, now: Duration) -> Result<(), Duration> {
        let minutes = now.saturating_sub(self.refilled_at).as_secs_f64() / 60.0;
        self.refilled_at = self.refilled_at.max(now);
        let wanted = [(self.requests.as_mut(), 1.0), (self.tokens.as_mut(), tokens as f64)];
        let mut wanted: Vec<_> =
            wanted.into_iter().filter_map(|(had, amount)| Some((had?, amount))).collect();
        for (allowance, _) in &mut wanted {
            allowance.left = (allowance.left + minutes * allowance.per_minute).min(allowance.per_minute);
        }
        let wait = wanted.iter().map(|(allowance, amount)| allowance.until_it_has(*amount)).max();
        if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            // Headers carry whole milliseconds, and a client that waits that long must get through.
            return Err(Duration::from_millis(wait.as_millis() as u64 + 1));
        }
        for (allowance, amount) in wanted {
            allowance.left = (allowance.left - amount).max(0.0);
        }
        Ok(())
    }

    /// Returns each limit, under the word that providers' headers have for it.
    pub fn allowances(&self) -> impl Iterator<Item = (&'static str, Allowance)> {
        let named = [("requests", self.requests), ("tokens", self.tokens)];
        named.into_iter().filter_map(|(name, allowance)| Some((name, allowance?)))
    }
}
