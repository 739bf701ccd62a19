//! What `/proc` tells of a thread that waits in a system call.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

#[derive(Clone, Copy)]
pub(super) struct Process {
    pub(super) thread: u32,
}

impl Process {
    fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    fn field(self, file: &str, name: &str) -> io::Result<String> {
        let text = fs::read(self.path(file))?;
        let text = String::from_utf8_lossy(&text);
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        Ok(value.ok_or(io::ErrorKind::InvalidData)?.trim().to_owned())
    }

    /// The name of its program. A thread may have another name of its own.
    pub(super) fn program(self) -> String {
        let name = self.field("status", "Tgid").and_then(|id| fs::read_to_string(format!("/proc/{id}/comm")));
        name.map_or("a process".into(), |name| name.trim().to_owned())
    }

    /// Reads up to `length` bytes of its memory.
    pub(super) fn read(self, at: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read = File::open(self.path("mem"))?.read_at(&mut bytes, at)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub(super) fn read_word(self, at: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.read(at, 8).ok()?.try_into().ok()?))
    }

    /// Whether the socket is of a protocol whose name holds this text, such as `TCP` in `TCPv6`.
    pub(super) fn is_socket_of(self, socket: RawFd, protocol: &str) -> bool {
        let mut name = [0; 32];
        rustix::fs::getxattr(self.path(&format!("fd/{socket}")), "system.sockprotoname", &mut name[..])
            .is_ok_and(|length| String::from_utf8_lossy(&name[..length]).contains(protocol))
    }

    /// In a network of its own, as in a sandbox, an address means something else than it does to us.
    pub(super) fn shares_our_network(self) -> bool {
        fs::read_link(self.path("ns/net")).ok() == fs::read_link("/proc/self/ns/net").ok()
    }

    pub(super) fn flags_of(self, socket: RawFd) -> io::Result<i32> {
        i32::from_str_radix(&self.field(&format!("fdinfo/{socket}"), "flags")?, 8).map_err(io::Error::other)
    }

    /// A handle of our own on one of its sockets.
    pub(super) fn borrow(self, socket: RawFd) -> io::Result<OwnedFd> {
        let id = self.field("status", "Tgid")?.parse().ok().and_then(Pid::from_raw);
        let process = pidfd_open(id.ok_or(io::ErrorKind::InvalidData)?, PidfdFlags::empty())?;
        Ok(pidfd_getfd(process, socket, PidfdGetfdFlags::empty())?)
    }

    /// The name of the program whose path is at this place in memory, if it is meant to run as another user.
    pub(super) fn privileged_program(self, at: u64) -> Option<String> {
        let bytes = self.read(at, libc::PATH_MAX as usize).ok()?;
        let path = Path::new(OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?));
        let file = fs::metadata(self.path("cwd").join(path)).ok()?;
        let changes_user =
            file.mode() & libc::S_ISUID != 0 && file.uid() != rustix::process::geteuid().as_raw();
        changes_user.then(|| path.file_name().unwrap_or_default().to_string_lossy().into_owned())
    }
}

/// Reads a `sockaddr`. Returns `None` for any family but IPv4 and IPv6.
pub(super) fn socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let family = u16::from_ne_bytes(bytes.get(..2)?.try_into().ok()?);
    let port = u16::from_be_bytes(bytes.get(2..4)?.try_into().ok()?);
    let address = match family.into() {
        libc::AF_INET => IpAddr::from(<[u8; 4]>::try_from(bytes.get(4..8)?).ok()?),
        libc::AF_INET6 => IpAddr::from(<[u8; 16]>::try_from(bytes.get(8..24)?).ok()?),
        _ => return None,
    };
    let mut address = SocketAddr::new(address, port);
    if let (SocketAddr::V6(address), Some(scope)) = (&mut address, bytes.get(24..28)) {
        address.set_scope_id(u32::from_ne_bytes(scope.try_into().ok()?));
    }
    Some(address)
}
