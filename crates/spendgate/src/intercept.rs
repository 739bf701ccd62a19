//! What the layers need of a request, so that one `Service` impl serves every kind of client.
//!
//! With several impls, a caller of `ready()` would have to name the request's type.

use futures_util::future::BoxFuture;
use tower::Service;

use crate::{Error, Session};

/// Marks a layer for model clients: those of `http` or `reqwest` requests, or of a [`ModelRequest`](crate::ModelRequest).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Models;

/// Marks a layer for tool clients: those of a [`ToolCall`](crate::ToolCall) or a [`ToolRequest`](crate::ToolRequest).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tools;

pub(crate) type Answering<R, S, K> =
    BoxFuture<'static, Result<<R as Intercept<S, K>>::Response, <R as Intercept<S, K>>::Error>>;

/// A request that the layers of kind `K` can pass to the client `S`.
#[diagnostic::on_unimplemented(
    message = "spendgate's layer for `{K}` cannot pass a `{Self}` to this client",
    note = "a model's client takes `http` or `reqwest` requests, or a type that implements `ModelRequest`",
    note = "a tool's client takes a `ToolCall`, or a type that implements `ToolRequest`, and its layer comes from `for_tools` or `tool_layer`"
)]
pub trait Intercept<S, K>: Sized + Send + 'static {
    type Response: Send + 'static;
    type Error: Send + 'static;

    fn error_of(inner: S::Error) -> Self::Error
    where
        S: Service<Self>;

    /// Passes the request through the session's stages to `inner`, which must be ready.
    fn through(self, session: Session, inner: S) -> Answering<Self, S, K>;

    /// Passes the request straight to the client, for when a layer further down does the work.
    fn past(self, inner: S) -> Answering<Self, S, K>;

    /// Returns the error of a layer that will not take the request.
    fn refusal(why: Error) -> Self::Error;

    /// Returns the name of the tool that the request calls, if any.
    fn tool(&self) -> Option<String> {
        None
    }
}

/// Takes the instance that `poll_ready` was called on. A clone of it need not be ready.
pub(crate) fn take_ready<S: Clone>(inner: &mut S) -> S {
    let clone = inner.clone();
    std::mem::replace(inner, clone)
}

/// The accessors that every Tower middleware has, for a struct with the field `inner: S`.
macro_rules! inner_accessors {
    () => {
        /// Returns the wrapped service.
        pub fn get_ref(&self) -> &S {
            &self.inner
        }

        /// Returns the wrapped service. A request that is sent to it directly goes round this layer.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.inner
        }

        /// Takes the layer off.
        pub fn into_inner(self) -> S {
            self.inner
        }
    };
}
pub(crate) use inner_accessors;
