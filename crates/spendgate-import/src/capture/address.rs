//! Restores the addresses that a recorder has redacted, as LangChain's does. A reply shows which API sent it.

use std::collections::HashMap;

use http::Method;
use spendgate_wire::Json;
use spendgate_wire::wrapped::path_shown_by;

use super::CapturedCall;

/// How many events of a stream are searched for one that shows its API.
const EVENTS_TRIED: usize = 8;

/// Restores each redacted address. One that nothing explains stays as it is, and so is a request to an unknown
/// endpoint.
pub(super) fn restore(exchanges: &mut [CapturedCall]) {
    let mut of_model = HashMap::new();
    let mut failed = Vec::new();
    for exchange in
        exchanges.iter_mut().filter(|exchange| exchange.is_redacted && exchange.method == Method::POST)
    {
        let request = Json::parse(&exchange.request.body).unwrap_or_default();
        let model = request["model"].text().to_owned();
        match path_of(&exchange.response.body).and_then(|path| path.parse().ok()) {
            Some(uri) => {
                exchange.uri = uri;
                if !exchange.uri.path().ends_with("_tokens") {
                    of_model.insert(model, exchange.uri.clone());
                }
            }
            None if !model.is_empty() && !exchange.has_good_reply() => failed.push((model, exchange)),
            None => {}
        }
    }
    // An error shows no API, so it goes where that model's other requests went.
    for (model, exchange) in failed {
        if let Some(uri) = of_model.get(&model) {
            exchange.uri = uri.clone();
        }
    }
}

/// Returns the usual path of the API that sent a reply.
pub(super) fn path_of(reply: &[u8]) -> Option<String> {
    if let Some(document) = Json::parse(reply) {
        return path_shown_by(document.items().last().unwrap_or(&document), !document.is_object());
    }
    let events = reply.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
    events.take(EVENTS_TRIED).find_map(|event| path_shown_by(&Json::parse(event)?, true))
}
