//! Describes a request so that it is the same with a real key, a dummy one or none.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONTENT_TYPE, COOKIE};
use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use spendgate_core::util::{DUMMY_KEY, REDACTED, Scrubber, labels_a_credential, weight};
use spendgate_core::{Block, BlockKind, CalledTool, Callee, Digest, Request};

use super::{data, session_in};
use crate::{Route, encoding};

/// Of a longer body, only a digest is kept.
const LONGEST_BODY: usize = 1 << 20;
/// The headers that choose what is asked for. Others are not kept, since any of them may hold a key or a nonce.
const CHOOSING: [&str; 9] = [
    "accept",
    "accept-language",
    "prefer",
    "range",
    "soapaction",
    "x-amz-target",
    "x-goog-fieldmask",
    "x-respond-with",
    "x-return-format",
];
/// The parameters that come with a signature, and change with it.
const SIGNING: [&str; 10] = [
    "sig",
    "signature",
    "expires",
    "policy",
    "keypairid",
    "awsaccesskeyid",
    "googleaccessid",
    "oauthsignature",
    "oauthnonce",
    "oauthtimestamp",
];

pub struct HostRequest {
    /// The call of a tool that is named like `POST shop.test/orders/*/refunds`.
    pub request: Request,
    pub idempotency_key: Option<Digest>,
    /// The names of the variables whose values it has as credentials.
    pub variables: BTreeSet<String>,
    /// It has the key that a replay gives an agent, which no host would take.
    pub has_dummy_key: bool,
    /// It asks a model, so its host is a provider or a gateway that is not known as one.
    pub asks_a_model: bool,
}

struct Reader<'a> {
    scrubber: &'a mut Scrubber,
    credentials: Vec<String>,
    idempotency_key: Option<Digest>,
}

impl HostRequest {
    /// The scrubber learns the request's credentials.
    pub fn read<B: AsRef<[u8]>>(sent: &http::Request<B>, scrubber: &mut Scrubber) -> Self {
        let (uri, headers) = (sent.uri(), sent.headers());
        let body = sent.body().as_ref();
        let body = encoding::decode(encoding::of(headers).as_deref(), body).unwrap_or(body.into());
        let mut reader = Reader { scrubber, credentials: Vec::new(), idempotency_key: None };
        let mut arguments = Map::new();
        arguments.extend(reader.headers(headers).map(|chosen| ("headers".to_owned(), chosen)));
        if !body.is_empty() {
            arguments.insert("body".into(), reader.body(headers, &body));
        }
        let query = reader.parameters(uri.query().unwrap_or_default());
        let (host, path) = (host_and_port(uri), reader.path(uri));
        let (scheme, mark) = (uri.scheme_str().unwrap_or("https"), if query.is_empty() { "" } else { "?" });
        arguments.insert("url".into(), format!("{scheme}://{host}{path}{mark}{query}").into());
        let mut arguments = Value::Object(arguments);
        arguments.sort_all_objects();
        let arguments = reader.scrubber.scrub_json(&arguments.to_string()).replace(DUMMY_KEY, REDACTED);

        let address = decoded(&uri.to_string());
        let is_sent = |value: &str| {
            address.contains(value)
                || reader.credentials.iter().any(|credential| credential.contains(value))
                || headers
                    .values()
                    .any(|header| memchr::memmem::find(header.as_bytes(), value.as_bytes()).is_some())
                || memchr::memmem::find(&body, value.as_bytes()).is_some()
        };
        let is_used = |(name, value): &&(String, String)| {
            let is_key =
                value.len() >= 8 && is_sent(value) && !reader.scrubber.scrub(value).contains(value.as_str());
            is_key || (!value.is_empty() && labels_a_credential(name) && reader.credentials.contains(value))
        };
        let name = format!("{} {host}{}", sent.method(), template(&path));
        Self {
            variables: reader
                .scrubber
                .variables()
                .iter()
                .filter(is_used)
                .map(|(name, _)| name.clone())
                .collect(),
            has_dummy_key: is_sent(DUMMY_KEY),
            asks_a_model: asks_a_model(sent),
            idempotency_key: reader.idempotency_key,
            request: Request {
                dialect: Request::HTTP.into(),
                prompt: vec![Arc::new(Block::new(BlockKind::ToolCall, arguments).named(Some(&name)))],
                callee: Callee::Tool(Box::new(CalledTool { name, ..CalledTool::default() })),
                ..Request::default()
            },
        }
    }
}

/// Other services have paths such as `/messages` too, so the request must also have a model and a prompt.
fn asks_a_model<B: AsRef<[u8]>>(sent: &http::Request<B>) -> bool {
    match Route::of(sent.method(), sent.uri(), sent.headers(), sent.body().as_ref()) {
        Route::Model(_, request) => !request.model.is_empty() && !request.prompt.is_empty(),
        Route::Count(..) | Route::Unknown => false,
    }
}

fn host_and_port(uri: &Uri) -> String {
    let host = uri.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let usual = if uri.scheme_str() == Some("http") { 80 } else { 443 };
    match uri.port_u16() {
        Some(port) if port != usual => format!("{host}:{port}"),
        _ => host,
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Puts `*` for each id in a path, so that one endpoint is one tool.
fn template(path: &str) -> String {
    let is_version = |segment: &str| {
        segment.starts_with('v') && segment.len() <= 9 && segment[1..].starts_with(char::is_numeric)
    };
    let is_fixed = |segment: &str| {
        let is_word = segment.chars().all(|c| c.is_ascii_alphabetic() || "-_.:".contains(c));
        (is_word && segment.len() <= 40) || is_version(segment) || segment == "oauth2"
    };
    Vec::from_iter(path.split('/').map(|segment| if is_fixed(segment) { segment } else { "*" })).join("/")
}

/// Whether a text has what a replayed answer gave in the place of a token, with or without a label.
fn has_placeholder(text: &str) -> bool {
    text.contains(REDACTED.trim_end_matches(']'))
}

fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

impl Reader<'_> {
    fn learn(&mut self, credential: &str) {
        if !credential.contains(DUMMY_KEY) && !has_placeholder(credential) {
            self.scrubber.add(credential);
        }
        self.credentials.push(credential.to_owned());
    }

    /// Returns whether a field says what is asked for, as opposed to who asks. It takes note of any other.
    fn is_kept(&mut self, name: &str, value: &str) -> bool {
        let plain = plain(name);
        if plain.ends_with("idempotencykey") {
            self.idempotency_key = (!value.is_empty()).then(|| Digest::quick(value));
            return false;
        }
        let is_secret = |text: &str| self.scrubber.scrub(text).ends_with(REDACTED);
        let is_credential = match &*plain {
            // Data has such names too, so the value decides.
            "key" | "token" | "auth" => {
                let lower = value.to_ascii_lowercase();
                let is_stand_in = ["", "none", "null", "undefined"].contains(&&*lower)
                    || ["dummy", "test", "fake"].iter().any(|word| lower.starts_with(word));
                is_stand_in
                    || value == DUMMY_KEY
                    || has_placeholder(value)
                    || is_secret(&format!("?{plain}={value}"))
            }
            "appid" => true,
            _ => labels_a_credential(name),
        };
        if is_credential {
            self.learn(value);
        }
        !is_credential
    }

    fn headers(&mut self, headers: &HeaderMap) -> Option<Value> {
        let mut chosen = Map::new();
        for (name, value) in headers.iter().filter_map(|(name, value)| Some((name, value.to_str().ok()?))) {
            if name == COOKIE {
                value.split(';').filter_map(session_in).for_each(|session| self.scrubber.add(session));
            } else if CHOOSING.contains(&name.as_str()) {
                // A wildcard is a client's default, and differs between clients.
                chosen.extend((!value.contains('*')).then(|| (name.to_string(), value.into())));
            } else if name.as_str().ends_with("idempotency-key") {
                self.is_kept(name.as_str(), value);
            } else if labels_a_credential(name.as_str()) || name.as_str().ends_with("-key") {
                let basic = value.strip_prefix("Basic ").and_then(|pair| BASE64_STANDARD.decode(pair).ok());
                let basic = basic.and_then(|pair| String::from_utf8(pair).ok()).unwrap_or_default();
                // A key is the password, or the user's name where there is no password.
                if let Some((user, password)) = basic.split_once(':') {
                    self.credentials.push(user.to_owned());
                    self.learn(if password.is_empty() { user } else { password });
                }
                self.learn(value.rsplit(' ').next().unwrap_or(value));
            }
        }
        (!chosen.is_empty()).then_some(chosen.into())
    }

    fn path(&mut self, uri: &Uri) -> String {
        let path = decoded(uri.path());
        // The address of a webhook or of a bot is its key.
        let is_hook = path.contains("hook") || uri.host().is_some_and(|host| host.contains("hook"));
        let is_random = |text: &str| {
            text.len() >= 20 && text.contains(char::is_uppercase) && text.contains(char::is_lowercase)
        };
        let mut segments = path.split('/').filter(|segment| !has_placeholder(segment));
        let of_bot =
            segments.clone().find_map(|segment| segment.strip_prefix("bot").filter(|key| key.contains(':')));
        if let Some(key) = of_bot.or(segments.next_back().filter(|_| is_hook)).filter(|key| is_random(key)) {
            self.learn(key);
        }
        self.scrubber.scrub(&path).replace(DUMMY_KEY, REDACTED)
    }

    /// Returns a query or a form as plain text, in the order of its names, so that masks can read it.
    fn parameters(&mut self, encoded: &str) -> String {
        let pairs = encoded.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decoded(&name.replace('+', " ")), decoded(&value.replace('+', " ")))
        });
        let mut pairs = Vec::from_iter(pairs);
        let is_signed =
            pairs.iter().any(|(name, _)| plain(name) == "sig" || plain(name).ends_with("signature"));
        let signs =
            |name: &str| SIGNING.contains(&name) || name.starts_with("xamz") || name.starts_with("xgoog");
        pairs.retain(|(name, value)| !(is_signed && signs(&plain(name))) && self.is_kept(name, value));
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&")
    }

    fn body(&mut self, headers: &HeaderMap, body: &[u8]) -> Value {
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if let Some(boundary) = crate::unmetered::boundary(headers) {
            if !kind.starts_with("multipart/form-data") {
                let text = String::from_utf8_lossy(body).replace(boundary, "boundary");
                return self.content(text.as_bytes(), false);
            }
            let mut fields = Map::new();
            for (name, content) in crate::unmetered::form_fields(body, boundary) {
                let values = fields.entry(name).or_insert(Value::Array(Vec::new()));
                values
                    .as_array_mut()
                    .into_iter()
                    .for_each(|values| values.push(self.content(content, false)));
            }
            // Nearly every field has one value, and only as such is it seen to be a key.
            for value in fields.values_mut().filter(|value| value.get(1).is_none()) {
                *value = value[0].take();
            }
            let mut form = Value::Object(fields);
            self.remove_credentials(&mut form);
            return form;
        }
        self.content(body, kind.starts_with("application/x-www-form-urlencoded"))
    }

    fn content(&mut self, bytes: &[u8], is_form: bool) -> Value {
        let text = match str::from_utf8(bytes) {
            Ok(text) if bytes.len() <= LONGEST_BODY && weight::fits(bytes) => text,
            _ => return data(bytes).into(),
        };
        // Some clients send JSON under a form's type.
        match serde_json::from_str(text) {
            Ok(mut json @ (Value::Object(_) | Value::Array(_))) => {
                self.remove_credentials(&mut json);
                json
            }
            _ if is_form => self.parameters(text).into(),
            _ => text.into(),
        }
    }

    fn remove_credentials(&mut self, json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(|item| self.remove_credentials(item)),
            Value::Object(fields) => fields.retain(|name, value| match value {
                Value::String(text) => self.is_kept(name, text),
                Value::Null => self.is_kept(name, ""),
                inner => {
                    self.remove_credentials(inner);
                    true
                }
            }),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "Dummy07QwErTyUiOpAsDfGhJkL";

    /// Reads `ADDRESS|HEADER: VALUE|BODY`, with `key` in the place of `§` and in the variable `SEARCH_API_KEY`.
    fn read(form: &str, key: &str) -> HostRequest {
        let text = form.replace('§', key);
        let mut parts = text.split('|');
        let mut request = http::Request::post(format!("https://s.test{}", parts.next().unwrap()));
        if let Some((name, value)) = parts.next().and_then(|header| header.split_once(": ")) {
            request = request.header(name, value);
        }
        let mut scrubber = Scrubber::default();
        scrubber.add_variable("SEARCH_API_KEY", KEY);
        scrubber.add_variable("HOST", "s.test/find");
        HostRequest::read(&request.body(parts.next().unwrap_or_default()).unwrap(), &mut scrubber)
    }

    #[test]
    fn a_request_is_the_same_with_any_key_or_none() {
        for form in [
            "/find|authorization: Bearer §",
            "/find|x-odd: §",
            "/find?q=a&api_key=§",
            "/find?key=§&q=a",
            "/find?appid=§",
            r#"/find||{"q":"a","auth":{"apiKey":"§"}}"#,
            "/find|content-type: application/x-www-form-urlencoded|q=a&token=§",
            "/find|content-type: multipart/form-data; boundary=b|--b\r\nx; name=\"api_key\"\r\n\r\n§\r\n--b--",
        ] {
            let real = read(form, KEY);
            assert_eq!(Vec::from_iter(&real.variables), ["SEARCH_API_KEY"], "{form}");
            assert!(!real.has_dummy_key && read(form, DUMMY_KEY).has_dummy_key, "{form}");
            for other in [DUMMY_KEY, "test", ""] {
                assert_eq!(read(form, other).request, real.request, "{form} with {other}");
            }
        }
        for form in ["/v1/§/find", "/bot§/send", "/find?odd=§", "/find||<key>§</key>"] {
            assert_eq!(read(form, DUMMY_KEY).request, read(form, KEY).request, "{form}");
        }
    }

    #[test]
    fn only_what_is_asked_for_tells_requests_apart() {
        for (first, second, is_same) in [
            ("/find?a=1&b=x%20y", "/find?b=x+y&a=1", true),
            (r#"/find||{"a":1,"b":2}"#, r#"/find||{"b": 2, "a": 1}"#, true),
            ("/find|idempotency-key: a", "/find|idempotency-key: b", true),
            ("/f?X-Amz-Date=1&X-Amz-Signature=a", "/f?X-Amz-Date=2&X-Amz-Signature=b", true),
            ("/find?token=ETH", "/find?token=BTC", false),
            ("/find?page_token=Q2lBS0dqQnA0", "/find?page_token=TkRkMk5tcDJ4", false),
            (r#"/find||{"user":"ann"}"#, r#"/find||{"user":"bob"}"#, false),
            ("/find|accept: text/csv", "/find|accept: text/html", false),
        ] {
            assert_eq!(read(first, "").request == read(second, "").request, is_same, "{first}");
        }
    }

    #[test]
    fn an_endpoint_is_one_tool_and_its_name_has_no_key() {
        for (path, name) in [
            ("/v2/orders/A17/refunds?x=1", "POST s.test/v2/orders/*/refunds"),
            ("/bot§/sendMessage", "POST s.test/*/sendMessage"),
            ("/hooks/AbcdEfghIjklMnopQrstUvwx", "POST s.test/hooks/*"),
        ] {
            assert_eq!(read(path, KEY).request.target(), name);
        }
    }
}
