//! The query of a model's endpoint. A provider may read any option from it.

use percent_encoding::percent_decode_str;
use spendgate_core::Request;

use super::{has, values};

/// These choose how a reply is framed, or go with a header that is judged by itself.
const FREE: &str = "alt $alt beta prettyPrint $prettyPrint";
/// A longer value may be a credential under any name, so it is not kept.
const MAX_VALUE_BYTES: usize = 20;

pub(crate) fn options(query: &str) -> Vec<(String, String)> {
    if query.is_empty() {
        return Vec::new();
    }
    let query = values::unsigned(&format!("?{query}"));
    let option = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, "set"));
        let [name, value] = [name, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
        let value = if value.len() > MAX_VALUE_BYTES { "set" } else { &value };
        let is_option = !name.is_empty() && !has(FREE, &name);
        is_option.then(|| (format!("{}{}", Request::QUERY, values::short_key(&name)), value.to_owned()))
    };
    query.trim_start_matches('?').split('&').filter_map(option).collect()
}
