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
use super::names::addresses_of;
use super::observer::Observer;
use super::process::Process;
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

    // At any other port, it may be the server that speaks first.
    let server = match server {
        None if !observer.rules.is_web_port(to.port()) => Some(TcpStream::connect(to).await?),
        server => server,
    };
    let Some((sent, greeting)) = listen(&mut client, server.as_ref()).await else { return Ok(()) };
    if observer.note_connection(to, &greeting, caller).await {
        return Ok(());
    }
    drop(hold);

    let mut server = match server {
        Some(server) => server,
        None => reach(to, greeting.host).await?,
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

/// Reads until the client has named its host or cannot be expected to, as when the server speaks first. Returns `None`
/// if one of them hangs up before either has said anything.
async fn listen(client: &mut TcpStream, server: Option<&TcpStream>) -> Option<(Vec<u8>, Greeting)> {
    let mut sent = Vec::with_capacity(4 << 10);
    loop {
        let has_begun = !sent.is_empty();
        let from_server = async {
            match server {
                Some(server) => server.peek(&mut [0]).await.unwrap_or(0),
                None => std::future::pending().await,
            }
        };
        let (read, has_server_spoken) = tokio::select! {
            biased;
            read = client.read_buf(&mut sent) => (read.unwrap_or(0), false),
            waiting = from_server => (0, waiting > 0),
            () = sleep(MAX_PAUSE), if has_begun => (0, false),
        };
        match greeting::read(&sent) {
            None if read > 0 && sent.len() < MAX_GREETING_BYTES => {}
            None if sent.is_empty() && !has_server_spoken => return None,
            greeting => return Some((sent, greeting.unwrap_or_default())),
        }
    }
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
