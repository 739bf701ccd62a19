//! A search service that needs a key. A page is a function of its address.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use spendgate::{Body, Session};

use crate::executor::new_secret;
use crate::text::words;

/// The service during one command.
#[derive(Clone, Default)]
pub(crate) struct Service {
    requests: Rc<Cell<usize>>,
}

/// What a tool looks up.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub(crate) number: usize,
    pub(crate) words: usize,
}

impl Page {
    pub(crate) fn text(self) -> String {
        words(self.number, self.words)
    }

    pub(crate) fn found(self) -> String {
        format!("Found{}", self.text())
    }
}

impl Service {
    pub(crate) fn requests(&self) -> usize {
        self.requests.get()
    }

    /// The service is asked only if the session lets the request through.
    pub(crate) async fn fetch(&self, session: &Session, page: Page) -> Option<String> {
        let address = format!("https://search.test/pages?number={}&words={}", page.number, page.words);
        let request = http::Request::get(address).header("x-api-key", new_secret());
        let send = async |_| {
            self.requests.set(self.requests.get() + 1);
            let response = http::Response::builder().header("content-type", "text/plain");
            Ok(response.body(Body::new(Full::new(Bytes::from(page.found()))))?)
        };
        let response = session.call_host(request.body(Bytes::new()).unwrap(), send).await.ok()?;
        let is_success = response.status().is_success();
        let bytes = response.into_body().collect().await.ok()?.to_bytes();
        is_success.then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}
