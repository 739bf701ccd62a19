//! A host's response, as a recording holds it.

use std::collections::BTreeSet;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, SET_COOKIE};
use http::response::Parts;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};
use spendgate_core::util::{REDACTED, Scrubber, labels_a_credential, text};
use spendgate_core::{Answer, Record};

use super::{data, session_in};
use crate::encoding;

/// The headers that describe one delivery or instruct a browser, and would only fill a recording.
const LEFT_OUT: &str = "connection keep-alive transfer-encoding date age expires server via vary alt-svc nel report-to \
                        reporting-endpoints server-timing cf-* x-amz-cf-* x-cache* access-control-* *-policy \
                        *-policy-report-only strict-transport-security x-frame-options x-xss-protection \
                        x-content-type-options";
/// How the cookies of load balancers start. With one of those, an answer would be taken for a login.
const BALANCERS: [&str; 6] = ["__cf", "_cfuvid", "AWSALB", "AWSELB", "ARRAffinity", "GCLB"];

#[derive(Clone, Debug, Default)]
pub struct HostAnswer {
    pub status: u16,
    /// The body, or a description of one that is not text. It is stored as the tool's result.
    pub text: String,
    bytes: Bytes,
    document: Document,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Document {
    headers: Vec<(String, String)>,
    form: Form,
    /// The variables that held the request's credentials. A client may refuse to start without them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    variables: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Form {
    #[default]
    Text,
    /// Text in another encoding than UTF-8, with a character for each byte, so that keys can be removed from it.
    Latin1,
    Bytes,
    /// The body was too large to keep.
    Download,
}

impl HostAnswer {
    /// The scrubber learns the credentials in the headers, which are not kept.
    pub fn read(head: &Parts, body: &[u8], variables: BTreeSet<String>, scrubber: &mut Scrubber) -> Self {
        let decoded = encoding::decode(encoding::of(&head.headers).as_deref(), body);
        let mut headers = Vec::new();
        for (name, value) in &head.headers {
            // The length of a body that is not there is the answer to HEAD.
            let is_of_the_body = (name == CONTENT_LENGTH && !body.is_empty())
                || (name == CONTENT_ENCODING && decoded.is_some());
            let is_of_a_balancer = name == SET_COOKIE
                && BALANCERS.iter().any(|start| value.as_bytes().starts_with(start.as_bytes()));
            if !is_of_the_body
                && !is_of_a_balancer
                && !LEFT_OUT.split_whitespace().any(|pattern| text::glob(pattern, name.as_str()))
            {
                let value = String::from_utf8_lossy(value.as_bytes());
                headers.push((name.to_string(), without_credentials(name, &value, scrubber)));
            }
        }
        let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let is_text = decoded.is_some()
            && (kind.starts_with("text/") || kind.contains("json") || kind.contains("/xml"));
        let body = decoded.as_deref().unwrap_or(body);
        let (form, text, bytes) = match str::from_utf8(body) {
            Ok(text) => (Form::Text, text.to_owned(), Bytes::new()),
            Err(_) if is_text => (Form::Latin1, body.iter().copied().map(char::from).collect(), Bytes::new()),
            Err(_) => (Form::Bytes, data(body), Bytes::copy_from_slice(body)),
        };
        Self { status: head.status.as_u16(), text, bytes, document: Document { headers, form, variables } }
    }

    /// The same answer, with a note in the place of its body.
    #[must_use]
    pub fn into_download(self) -> Self {
        let document = Document { form: Form::Download, ..self.document };
        Self { text: "(a download that is too large to keep)".into(), bytes: Bytes::new(), document, ..self }
    }

    /// The same answer, with a body that a fault has made.
    #[must_use]
    pub fn with_text(mut self, text: String) -> Self {
        self.document
            .headers
            .retain(|(name, _)| name != CONTENT_ENCODING.as_str() && name != CONTENT_LENGTH.as_str());
        Self { text, bytes: Bytes::new(), document: Document { form: Form::Text, ..self.document }, ..self }
    }

    /// Whether it issues an OAuth refresh token that was removed from it. A client saves that over the one that it has.
    pub fn lacks_a_refresh_token(&self) -> bool {
        let text = self.text.to_ascii_lowercase().replace(['_', '-'], "");
        text.split("refreshtoken").skip(1).any(|rest| {
            rest.trim_start_matches(['"', ':', '=', ' ']).starts_with(REDACTED.trim_end_matches(']'))
        })
    }

    pub fn is_download(&self) -> bool {
        self.document.form == Form::Download
    }

    /// The size of the body once it is decoded.
    pub fn size(&self) -> usize {
        self.text.len() + self.bytes.len()
    }

    pub fn variables(&self) -> &BTreeSet<String> {
        &self.document.variables
    }

    /// The answer of a recorded request to another host. `None` if the host gave none.
    pub fn of(record: &Record) -> Option<Self> {
        let answer = record.answer.as_ref().filter(|_| record.request.is_http())?;
        Some(Self {
            status: answer.status,
            text: record.reply.blocks.first()?.text().to_owned(),
            bytes: Bytes::from_owner(answer.bytes.clone()),
            document: serde_json::from_str(&answer.document).ok()?,
        })
    }

    /// What a record holds of it beside its text.
    pub fn stored(&self) -> Answer {
        let document = serde_json::to_string(&self.document).expect("it has only string keys");
        Answer { bytes: (*self.bytes).into(), ..Answer::new(self.status, document) }
    }

    pub fn into_response(self) -> Response<Bytes> {
        let mut response = Response::new(match self.document.form {
            Form::Text | Form::Download => self.text.into(),
            Form::Latin1 => self.text.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect(),
            Form::Bytes => self.bytes,
        });
        *response.status_mut() = StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY);
        for (name, value) in self.document.headers {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                response.headers_mut().append(name, value);
            }
        }
        response
    }
}

fn without_credentials(name: &HeaderName, value: &str, scrubber: &mut Scrubber) -> String {
    if name == SET_COOKIE {
        let mut parts = value.split(';').map(str::trim);
        let cookie = parts.next().unwrap_or_default();
        session_in(cookie).into_iter().for_each(|session| scrubber.add(session));
        // A cookie must not have expired when it is replayed.
        let scope = parts.filter(|part| !part.to_ascii_lowercase().starts_with("expires="));
        let cookie = format!("{}={REDACTED}", cookie.split('=').next().unwrap_or_default());
        Vec::from_iter([cookie.as_str()].into_iter().chain(scope)).join("; ")
    } else if labels_a_credential(name.as_str()) {
        scrubber.add(value.rsplit(' ').next().unwrap_or(value));
        REDACTED.into()
    } else {
        value.to_owned()
    }
}
