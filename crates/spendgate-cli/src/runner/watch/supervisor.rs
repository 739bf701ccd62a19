//! Answers the kernel's questions. Every process of the run may wait for this thread, so it never waits for a network.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use rustix::io::Errno;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::observer::Observer;
use super::process::{Process, socket_address};
use super::rules::DNS_PORT;
use super::seccomp::{Call, Listener, MAX_QUERY_BYTES};
use super::{detour, greeting};

/// Returns a function that puts the thread which calls it under supervision.
pub(super) fn start(current: watch::Receiver<Arc<Observer>>) -> impl FnOnce() -> Result<(), String> {
    let (hand_over, handed) = mpsc::channel::<Listener>();
    let runtime = Handle::current();
    // It is started from here, since a thread inherits the filter of the one that starts it.
    let started = std::thread::Builder::new().spawn(move || {
        let Ok(listener) = handed.recv() else { return };
        let _entered = runtime.enter();
        while let Some(call) = listener.next() {
            let observer = current.borrow().clone();
            answer(call, &observer);
        }
    });
    move || {
        started.map_err(|error| error.to_string())?;
        hand_over.send(Listener::install()?).map_err(|error| error.to_string())?;
        let trial =
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.connect(socket.local_addr()?));
        trial.map_err(|error| format!("a trial failed: {error}"))
    }
}

fn answer(call: Call, observer: &Arc<Observer>) {
    let process = Process { thread: call.thread() };
    match call.number() {
        libc::SYS_connect => connect(call, process, observer),
        libc::SYS_execve => {
            if let Some(program) = process.privileged_program(call.argument(0)) {
                observer.note_privileged(program);
            }
        }
        _ => {
            if let Some(host) = sent(&call, process).as_deref().and_then(greeting::name_in_query) {
                observer.note_lookup(host, process);
            }
        }
    }
}

/// The start of what a `sendto` sends, or of the first message of a `sendmmsg`.
fn sent(call: &Call, process: Process) -> Option<Vec<u8>> {
    let (at, length) = if call.number() == libc::SYS_sendto {
        (call.argument(1), call.argument(2))
    } else {
        let offset = std::mem::offset_of!(libc::msghdr, msg_iov) as u64;
        let part = process.read_word(call.argument(1).checked_add(offset)?)?;
        (process.read_word(part)?, process.read_word(part.checked_add(8)?)?)
    };
    process.read(at, length.min(MAX_QUERY_BYTES.into()) as usize).ok()
}

fn connect(call: Call, process: Process, observer: &Arc<Observer>) {
    let length = (call.argument(2) as usize).min(size_of::<libc::sockaddr_in6>());
    let to = match process.read(call.argument(1), length) {
        Ok(bytes) => socket_address(&bytes),
        Err(error) => {
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::NotFound) && call.is_waiting()
            {
                let program = process.program();
                observer
                    .note_unwatched(format!("the connections of `{program}`, whose memory cannot be read"));
            }
            return;
        }
    };
    let Some(to) = to else { return };
    // A resolver with no route gives up before it has named the host. This way it fails one step later.
    if to.port() == DNS_PORT && process.is_socket_of(call.socket(), "UDP") {
        if is_name_server(to.ip()) && process.shares_our_network() && !has_route(to) {
            call.skip();
        }
        return;
    }
    if to != observer.rules.proxy && process.is_socket_of(call.socket(), "TCP") {
        observer.has_seen_a_connection.store(true, Ordering::Relaxed);
    }
    let upstream = observer.rules.upstream_at(to);
    let is_of_interest = upstream.is_some() || observer.rules.is_read(to);
    // A resolver connects by UDP to each address that it has found, only to sort them.
    if !is_of_interest || !process.is_socket_of(call.socket(), "TCP") || !process.shares_our_network() {
        return;
    }
    let caller = observer.caller(process);
    if let Some(host) = upstream {
        if observer.note_call(&host, to.port(), caller) {
            call.fail(Errno::CONNREFUSED);
        }
    } else if has_route(to) {
        tokio::spawn(detour::carry(call, to, caller, observer.clone(), observer.hold()));
    }
}

fn is_name_server(address: IpAddr) -> bool {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let mut servers = settings.lines().filter_map(|line| line.strip_prefix("nameserver"));
    servers.any(|server| server.trim().parse() == Ok(address))
}

/// Asks the kernel for a route. Nothing is sent.
fn has_route(to: SocketAddr) -> bool {
    let any = if to.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(to)).is_ok()
}
