//! The model layer as a `reqwest-middleware` middleware.

use std::io;
use std::sync::LazyLock;

use http::Extensions;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next, Result};
use tokio::sync::{mpsc, oneshot};
use tower::BoxError;

use crate::intercept::{Intercept, Models};
use crate::model::layer::ModelLayer;
use crate::model::respond::Break;

#[async_trait::async_trait]
impl Middleware for ModelLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        let (url, timeout) = (request.url().clone(), request.timeout().copied());
        // The stages own their client, and `next` is only borrowed, so a request reaches it through a channel.
        let (forward, mut forwarded) = mpsc::unbounded_channel();
        let client = tower::service_fn(move |request: Request| {
            let (answer, answered) = oneshot::channel::<std::result::Result<Response, BoxError>>();
            let _ = forward.send((request, answer));
            async { answered.await? }
        });
        let passing = Intercept::<_, Models>::through(request, self.session.clone(), client);
        let sending = async {
            if let Some((request, answer)) = forwarded.recv().await {
                let _ = answer.send(next.run(request, extensions).await.map_err(|error| match error {
                    Error::Reqwest(error) => error.into(),
                    other => other.into(),
                }));
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = passing => outcome,
            never = sending => never,
            // reqwest would apply the timeout only below the faults.
            () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() => {
                Err(Break::AfterSilence.into_error())
            }
        };
        let error = match outcome {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        match Break::of(&error) {
            Some(how) => {
                Err(as_reqwest_error(how).await.map_or(own(error), |broken| broken.with_url(url).into()))
            }
            None => Err(own(error)),
        }
    }
}

/// Returns the error as the rest of the chain gave it.
fn own(error: BoxError) -> Error {
    match error.downcast::<reqwest::Error>().map_err(|error| error.downcast::<Error>()) {
        Ok(error) => Error::Reqwest(*error),
        Err(Ok(error)) => *error,
        Err(Err(error)) => Error::middleware(io::Error::other(error)),
    }
}

/// Makes a reqwest error for a broken connection. `reqwest-retry` retries only reqwest's own errors, and only
/// reqwest can make one. So a client is asked to look up a name, and its resolver fails. Nothing is sent.
async fn as_reqwest_error(how: Break) -> Option<reqwest::Error> {
    struct Failing(Break);
    impl Resolve for Failing {
        fn resolve(&self, _name: Name) -> Resolving {
            let kind = match self.0 {
                Break::AfterSilence => io::ErrorKind::TimedOut,
                Break::AtOnce => io::ErrorKind::ConnectionReset,
            };
            Box::pin(std::future::ready(Err(io::Error::new(kind, self.0).into())))
        }
    }
    static CLIENTS: LazyLock<[Option<reqwest::Client>; 2]> = LazyLock::new(|| {
        [Break::AtOnce, Break::AfterSilence]
            .map(|how| reqwest::Client::builder().no_proxy().dns_resolver(Failing(how)).build().ok())
    });
    CLIENTS[usize::from(how == Break::AfterSilence)].as_ref()?.get("http://fault.invalid").send().await.err()
}
