//! The filter that makes the kernel ask us about a system call, and the answers that we can give.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use seccompy::bpf::instruction::Instruction;
use seccompy::bpf::primitive::{Condition, Size};
use seccompy::bpf::statement::{IfCondition, if_not_statement, if_statement, load_input};
use seccompy::bpf::{Architecture, BpfInstruction};
use seccompy::seccomp_bpf::statement::{load_architecture, load_syscall, return_action};
use seccompy::{
    AddDescriptorOptions, FilterAction, FilterWithListenerFlags, SeccompData, SeccompNotif,
    SeccompNotifResponse, SetFilterError,
};

/// No question to a name server is longer.
pub(super) const MAX_QUERY_BYTES: u32 = 320;

/// The filter. Programs for another architecture number their calls otherwise, and are let be.
fn program(watches_programs: bool) -> Vec<BpfInstruction> {
    const SHORT: &str = "a branch is shorter than a jump can be";
    let allow = || vec![return_action(FilterAction::Allow)];
    let ask = || vec![return_action(FilterAction::UserNotif)];
    let when = |condition, body| if_statement(condition, body).expect(SHORT);
    let unless = |condition, body| if_not_statement(condition, body).expect(SHORT);
    let call = |number: libc::c_long| IfCondition::eq(number as u32);
    let argument = |index: usize| -> Vec<Instruction> {
        vec![load_input(Size::Word, (offset_of!(SeccompData, args) + 8 * index) as u32)]
    };
    // The resolvers of glibc and musl send with this flag alone, which spares most other writes the question.
    let may_be_a_query = [
        argument(3),
        unless(IfCondition::eq(libc::MSG_NOSIGNAL as u32), allow()),
        argument(2),
        when(IfCondition { condition: Condition::Greater, ..IfCondition::eq(MAX_QUERY_BYTES) }, allow()),
        ask(),
    ];
    let parts = [
        vec![load_architecture()],
        unless(IfCondition::eq(Architecture::compile_time_arch() as u32), allow()),
        vec![load_syscall()],
        when(call(libc::SYS_connect), ask()),
        when(call(libc::SYS_sendmmsg), ask()),
        when(call(libc::SYS_execve), if watches_programs { ask() } else { allow() }),
        when(call(libc::SYS_sendto), may_be_a_query.concat()),
        allow(),
    ];
    parts.concat().into_iter().map(BpfInstruction::from).collect()
}

/// Where the kernel's questions arrive. Once it is closed, the calls that it was asked about fail.
pub(super) struct Listener(Arc<OwnedFd>);

impl Listener {
    /// Puts the filter on this thread, and on all that it starts.
    pub(super) fn install() -> Result<Self, String> {
        let install = |watches_programs| {
            let program = program(watches_programs);
            let flags = FilterWithListenerFlags { spec_allow: true, ..Default::default() };
            // Since Linux 5.19, a signal need not interrupt a call that we are deciding on.
            let patient = FilterWithListenerFlags { ignore_non_fatal_signals: true, ..flags };
            seccompy::set_filter_with_listener(patient, &program)
                .or_else(|_| seccompy::set_filter_with_listener(flags, &program))
        };
        let installed = match install(false) {
            // Without privileges, the kernel grants a filter only to a thread that can never gain any. That breaks a
            // program such as sudo, so we must hear of each one that is started.
            Err(SetFilterError::PermissionError) => {
                seccompy::set_no_new_privileges().map_err(|error| error.to_string())?;
                install(true)
            }
            other => other,
        };
        installed.map(|listener| Self(Arc::new(listener))).map_err(|error| match error {
            SetFilterError::ListenerAlreadySet => "another program has taken them".into(),
            SetFilterError::InvalidArguments => "the kernel lacks them".into(),
            other => other.to_string(),
        })
    }

    /// Waits for a call. Returns `None` when no process with the filter is left.
    pub(super) fn next(&self) -> Option<Call> {
        loop {
            let mut waiting = [PollFd::new(&*self.0, PollFlags::IN)];
            match poll(&mut waiting, None) {
                Err(Errno::INTR) => continue,
                Ok(_) if waiting[0].revents().contains(PollFlags::IN) => {}
                _ => return None,
            }
            // This fails if the caller has been interrupted meanwhile.
            if let Ok(notice) = seccompy::receive_notification(self.0.as_raw_fd()) {
                return Some(Call {
                    listener: self.0.clone(),
                    notice,
                    answer: seccompy::continue_syscall(notice),
                });
            }
        }
    }
}

/// A system call that waits for us. Dropping it lets it go on, so that none is left waiting.
pub(super) struct Call {
    listener: Arc<OwnedFd>,
    notice: SeccompNotif,
    answer: SeccompNotifResponse,
}

impl Call {
    pub(super) fn number(&self) -> libc::c_long {
        self.notice.data.nr.into()
    }

    pub(super) fn argument(&self, index: usize) -> u64 {
        self.notice.data.args[index]
    }

    pub(super) fn thread(&self) -> u32 {
        self.notice.pid
    }

    /// The socket of a `connect`.
    pub(super) fn socket(&self) -> RawFd {
        self.argument(0) as RawFd
    }

    pub(super) fn is_waiting(&self) -> bool {
        seccompy::check_validity(self.listener.as_raw_fd(), &self.notice).unwrap_or(false)
    }

    pub(super) fn fail(mut self, error: Errno) {
        self.answer = seccompy::fail_syscall(self.notice, error.raw_os_error() as u16);
    }

    /// Tells the caller that it has succeeded, without carrying it out.
    pub(super) fn skip(mut self) {
        self.answer = seccompy::return_syscall(self.notice, 0);
    }

    /// Gives the caller another socket under the number of its own.
    pub(super) fn replace_socket(&self, socket: &impl AsRawFd, closes_on_exec: bool) -> std::io::Result<()> {
        let options = AddDescriptorOptions {
            target_descriptor_number: Some(self.socket()),
            add_and_respond: false,
            set_descriptor_close_on_exec: closes_on_exec,
        };
        seccompy::add_descriptor_to_target(
            self.listener.as_raw_fd(),
            &self.notice,
            socket.as_raw_fd(),
            options,
        )
        .map(drop)
        .map_err(std::io::Error::other)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // Before Linux 5.5 a call cannot be let go on. It then fails, which the test of a new filter notices.
        if seccompy::send_response(self.listener.as_raw_fd(), self.answer).is_err() {
            let failure = seccompy::fail_syscall(self.notice, libc::ENOSYS as u16);
            let _ = seccompy::send_response(self.listener.as_raw_fd(), failure);
        }
    }
}
