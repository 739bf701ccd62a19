//! The library's model layer behind a socket on loopback.

mod after_run;
mod authority;
mod bursts;
mod client;
mod forward;
mod functions;
mod headers;
pub(crate) mod hosts;
mod http2;
mod incoming;
mod intercept;
mod mcp;
mod noted;
mod other_hosts;
mod plugins;
mod recorders;
mod relay;
mod resumption;
pub(crate) mod roots;
mod socket;
mod upstreams;
mod variables;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use after_run::stand_aside;
pub(crate) use client::answers;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
pub(crate) use intercept::Interceptor;
pub(crate) use noted::Noted;
use prometheus::Registry;
pub(crate) use recorders::{Library, Recorders, Usage};
use relay::Sequel;
use spendgate::{Error, Session};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
pub(crate) use upstreams::{AgentUpstream, Surroundings, Upstreams};
pub(crate) use variables::BaseUrls;

/// The listen queue is long, so that many agents can connect at once.
const BACKLOG: u32 = 4096;

/// Dropping it closes every connection, which settles the attempts still open.
pub(crate) struct Proxy {
    address: SocketAddr,
    pub(crate) listener: Arc<TcpListener>,
    pub(crate) noted: Arc<Noted>,
    pub(crate) recorders: Arc<Recorders>,
    accepting: JoinHandle<()>,
}

impl Proxy {
    /// Opens a socket on `port`, or on any free port if it is 0.
    pub(crate) fn listen(port: u16, upstreams: &Upstreams) -> Result<TcpListener, Error> {
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(port != 0)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
            socket.listen(BACKLOG)
        };
        let listener = listen().map_err(|error| {
            Error::new(format!("cannot listen on 127.0.0.1:{port}: {error}; choose another port"))
        })?;
        if port != 0 {
            upstreams.refuse_loop(port)?;
        }
        Ok(listener)
    }

    pub(crate) fn start(
        listener: TcpListener,
        upstreams: Arc<Upstreams>,
        interceptor: Option<Arc<Interceptor>>,
        session: Session,
        registry: Option<Registry>,
        recorders: Arc<Recorders>,
    ) -> Result<Self, Error> {
        let address = listener.local_addr().map_err(|error| Error::new(format!("cannot listen: {error}")))?;
        let (listener, noted) = (Arc::new(listener), Arc::<Noted>::default());
        Ok(Self {
            address,
            noted: noted.clone(),
            recorders: recorders.clone(),
            listener: listener.clone(),
            accepting: tokio::spawn(accept(
                listener,
                Arc::new(relay::Relay {
                    upstreams,
                    interceptor,
                    session,
                    registry,
                    noted,
                    address,
                    recorders,
                    functions: Default::default(),
                }),
            )),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: Arc<TcpListener>, relay: Arc<relay::Relay>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((stream, _)) = listener.accept().await else {
            // The process has most likely run out of file descriptors, so wait for a connection to end.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        connections.spawn(serve(stream, relay.clone()));
    }
}

/// A tunnel or a WebSocket stays in its connection's task, and so ends with the proxy. A connection that breaks shows in
/// the ledger.
async fn serve(stream: TcpStream, relay: Arc<relay::Relay>) {
    if http2::is_spoken_on(&stream).await {
        let answer = move |request| {
            let relay = relay.clone();
            async move { relay.answer(request, &Sequel::default()).await }
        };
        let _ = http2::serve(stream, answer).await;
        return;
    }
    let sequel = Sequel::default();
    // A box is freed once the reply has begun. Otherwise the connection would keep the room for as long as it is open.
    let service = service_fn(|request| Box::pin(relay.answer(request, &sequel)));
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    sequel.run().await;
}
