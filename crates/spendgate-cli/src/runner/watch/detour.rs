//! Leads a connection through this process, to learn its host before anything is sent on. Nothing is decrypted.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Socket, Type};
use spendgate_core::budget::Caller;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::greeting::{self, Greeting};
use super::observer::{Observer, addresses_of};
use super::process::Process;
use super::rules::{is_same_place, literal};
use super::seccomp::Call;

/// How long a caller is kept waiting to hear whether a server nearby is up.
const MAX_KNOCK: Duration = Duration::from_secs(1);
/// How long a greeting may pause once it has begun.
const MAX_PAUSE: Duration = Duration::from_secs(5);
const MAX_GREETING_BYTES: usize = 64 << 10;
/// How long an address has to itself before the other addresses of its host are tried.
const HEAD_START: Duration = Duration::from_millis(300);

/// Carries out a `connect`. `hold` is dropped once the host is known.
pub(super) async fn carry(
    call: Call,
    to: SocketAddr,
    caller: Caller,
    observer: Arc<Observer>,
    hold: impl Send,
) -> io::Result<()> {
    // A program that waits for a server to start must hear that it is not up yet. A far host is not touched until its
    // name is known.
    let knock = if is_near(to.ip()) { timeout(MAX_KNOCK, TcpStream::connect(to)).await.ok() } else { None };
    let server = match knock.transpose() {
        Ok(server) => server,
        Err(error) => {
            call.fail(Errno::from_io_error(&error).unwrap_or(Errno::CONNREFUSED));
            return Ok(());
        }
    };
    let mut client = match lead_here(&call, to).await {
        Ok(Some(client)) => client,
        Err(error) if call.is_waiting() => {
            observer.note_unwatched(format!("a connection to {to}, which could not be read: {error}"));
            return Ok(());
        }
        _ => return Ok(()),
    };
    drop(call);

    let (sent, greeting) = listen(&mut client, server.as_ref()).await;
    if sent.is_empty() && server.is_none() {
        return Ok(());
    }
    let (name, port) = match greeting {
        Greeting::Named(name, port) if port.is_some() || literal(&name).is_none() => {
            (Some(name), port.unwrap_or(to.port()))
        }
        _ if sent.is_empty() => (None, to.port()),
        _ => (upstream_with(to, &observer).await, to.port()),
    };
    let is_stopped = match &name {
        Some(name) if observer.rules.is_for_models(name, port) => {
            observer.note_call(name.clone(), port, caller)
        }
        Some(name) => observer.note_other_host(name.clone(), port, caller),
        None => {
            !sent.is_empty() && observer.note_other_host(to.ip().to_canonical().to_string(), port, caller)
        }
    };
    if is_stopped {
        return Ok(());
    }
    drop(hold);

    let mut server = match server {
        Some(server) => server,
        None => reach(to, name).await?,
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    server.write_all(&sent).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}

fn is_near(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_unspecified() || v4.is_private() || v4.is_link_local(),
        IpAddr::V6(v6) => {
            v6.is_loopback() || v6.is_unspecified() || v6.is_unique_local() || v6.is_unicast_link_local()
        }
    }
}

/// Connects the caller's socket to us, and returns our end. Returns `None` if it is connected already.
///
/// The socket is left as a `connect` that does not wait leaves it. The caller's own call, once it goes on, then only
/// learns that the connection stands, and a sandbox of the agent's own can still refuse it.
async fn lead_here(call: &Call, to: SocketAddr) -> io::Result<Option<TcpStream>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let mut here = listener.local_addr()?;
    if to.is_ipv6() {
        here.set_ip(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into());
    }
    let process = Process { thread: call.thread() };
    let flags = process.flags_of(call.socket())?;
    let begin = |socket: &Socket| {
        socket.set_nonblocking(true)?;
        let begun = socket.connect(&here.into());
        socket.set_nonblocking(flags & libc::O_NONBLOCK != 0)?;
        match begun {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket.local_addr()?.as_socket().map(|address| address.port())),
        }
    };
    let own = process.borrow(call.socket()).map(Socket::from);
    if own.as_ref().is_ok_and(|own| own.peer_addr().is_ok()) {
        return Ok(None);
    }
    // Its own socket keeps its options, but a container may forbid us to borrow it.
    let port = own.and_then(|own| begin(&own)).or_else(|_| {
        let new = Socket::new(Domain::for_address(here), Type::STREAM, None)?;
        new.set_tcp_nodelay(true)?;
        if to.is_ipv6() {
            new.set_only_v6(false)?;
        }
        let port = begin(&new)?;
        call.replace_socket(&new, flags & libc::O_CLOEXEC != 0).map(|()| port)
    })?;
    loop {
        let (client, from) = timeout(MAX_PAUSE, listener.accept()).await??;
        if Some(from.port()) == port {
            return Ok(Some(client));
        }
    }
}

/// Reads until the client has named its host or cannot be expected to, as when the server speaks first.
async fn listen(client: &mut TcpStream, server: Option<&TcpStream>) -> (Vec<u8>, Greeting) {
    let mut sent = Vec::with_capacity(4 << 10);
    loop {
        let has_begun = !sent.is_empty();
        let server_speaks = async {
            match server {
                Some(server) => drop(server.peek(&mut [0]).await),
                None => std::future::pending().await,
            }
        };
        let read = tokio::select! {
            biased;
            read = client.read_buf(&mut sent) => read.unwrap_or(0),
            () = server_speaks => 0,
            () = sleep(MAX_PAUSE), if has_begun => 0,
        };
        match greeting::read(&sent) {
            Greeting::Partial if read > 0 && sent.len() < MAX_GREETING_BYTES => {}
            greeting => return (sent, greeting),
        }
    }
}

/// The upstream whose host has this address, for a client that names no host.
async fn upstream_with(to: SocketAddr, observer: &Observer) -> Option<String> {
    let hosts = observer.rules.upstreams_at(to.port());
    let found = futures_util::future::join_all(hosts.iter().map(|host| addresses_of(host, to.port()))).await;
    let is_there =
        |addresses: &Vec<SocketAddr>| addresses.iter().any(|address| is_same_place(address.ip(), to.ip()));
    hosts.get(found.iter().position(is_there)?).cloned()
}

/// The client believes that it is connected, so it falls to us to try the other addresses of its host.
async fn reach(to: SocketAddr, name: Option<String>) -> io::Result<TcpStream> {
    let mut tries = JoinSet::new();
    tries.spawn(TcpStream::connect(to));
    if let Ok(Some(Ok(Ok(server)))) = timeout(HEAD_START, tries.join_next()).await {
        return Ok(server);
    }
    let addresses = match name {
        Some(name) => addresses_of(&name, to.port()).await,
        None => Vec::new(),
    };
    // A client that chose an address which the name does not have meant no other.
    if addresses.contains(&to) {
        for other in addresses.into_iter().filter(|other| *other != to) {
            tries.spawn(TcpStream::connect(other));
        }
    }
    while let Some(tried) = tries.join_next().await {
        if let Ok(Ok(server)) = tried {
            return Ok(server);
        }
    }
    Err(io::ErrorKind::HostUnreachable.into())
}
