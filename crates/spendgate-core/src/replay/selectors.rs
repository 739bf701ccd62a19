//! Dates and ids in a request to another host. Masks hide them, but there they may choose what the answer holds.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use regex::Regex;

use super::mask::{Mask, hide};
use crate::ledger::Request;

/// A calendar date, or the seconds at the start of a Unix time.
static DATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(\d{4}[-/]\d\d[-/]\d\d)|\b(1[6-9]\d{8})(?:\d{3}){0,3}\b").expect("the pattern is valid")
});
/// A UUID, or an id with a prefix such as `cus_`.
static ID: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)\b(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[a-z]{2,8}_[A-Za-z]*\d[A-Za-z0-9]{7,})\b";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What a request selects, outside a scenario's own masks.
pub(crate) struct Selectors {
    dates: Vec<Date>,
    ids: Vec<String>,
}

impl Selectors {
    pub(crate) fn of(request: &Request, masks: &[Mask]) -> Self {
        Self::in_text(&String::from_iter(request.prompt.iter().map(|block| hide(masks, block.text()))))
    }

    fn in_text(text: &str) -> Self {
        let date = |found: regex::Captures<'_>| match found.get(1) {
            Some(date) => date.as_str().replace('/', "-").parse().ok(),
            None => {
                Some(Offset::UTC.to_datetime(Timestamp::from_second(found[2].parse().ok()?).ok()?).date())
            }
        };
        Self {
            dates: DATE.captures_iter(text).filter_map(date).collect(),
            ids: ID.find_iter(text).map(|id| id.as_str().to_owned()).collect(),
        }
    }

    /// Returns a recorded date and the earlier one that stands in its place. The passing of time moves a date only
    /// forward, and another time zone moves it by a day at most.
    pub(crate) fn earlier_date(&self, recorded: &Self) -> Option<[Date; 2]> {
        let pairs = recorded.dates.iter().zip(&self.dates).map(|(&old, &new)| [old, new]);
        pairs.into_iter().find(|&[old, new]| (old - new).get_days() > 1)
    }

    pub(crate) fn has_other_ids(&self, recorded: &Self) -> bool {
        self.ids != recorded.ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_date_that_moves_back_selects_another_period() {
        for (recorded, now, is_earlier) in [
            ("from=2026-12-01", "from=2020-01-01", true),
            ("2026/12/01T10:00:00Z", "2026/11/01T10:00:00Z", true),
            ("since=1796000000000", "since=1700000000000", true),
            ("from=2026-12-01&to=2026-12-31", "from=2026-12-01&to=2027-03-01", false),
            ("day=2026-12-02", "day=2026-12-01", false),
            ("code=9999-99-99", "code=0000-99-99", false),
        ] {
            let found = Selectors::in_text(now).earlier_date(&Selectors::in_text(recorded));
            assert_eq!(found.is_some(), is_earlier, "{now}");
        }
    }

    #[test]
    fn a_hash_is_no_id() {
        let differs = |a, b| Selectors::in_text(a).has_other_ids(&Selectors::in_text(b));
        assert!(differs("/customers/cus_8f3Kd91xQz", "/customers/cus_Zk29dP01aa"));
        assert!(!differs("/commits/3fa9c21", "/commits/be01d77"));
    }
}
