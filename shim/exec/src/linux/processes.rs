//! Signals, waiting and ending processes: what the supervisor and init both need.

use std::fs::{self, File};
use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::{dup2_stdin, dup2_stdout, getpid};

use super::sys;
use crate::Context;

/// Every signal is blocked and read from a descriptor. A forked copy reads the copy's own.
pub struct Signals {
    fd: SignalFd,
    callers_mask: SigSet,
    caller_ignored_children: bool,
}

impl Signals {
    pub fn take_over() -> nix::Result<Self> {
        let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let fd = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // With SIGCHLD ignored, the kernel would throw the command's status away.
        Ok(Self { fd, callers_mask, caller_ignored_children: sys::set_ignored(libc::SIGCHLD, false) })
    }

    /// Puts back what the caller had, for the command to inherit.
    pub fn hand_back(&self) -> nix::Result<()> {
        sys::set_ignored(libc::SIGCHLD, self.caller_ignored_children);
        self.callers_mask.thread_set_mask()
    }

    pub fn next(&self) -> Option<siginfo> {
        self.fd.read_signal().ok().flatten()
    }

    pub fn is_pending(&self, signal: Signal) -> bool {
        let only = SignalFd::with_flags(&SigSet::from(signal), SfdFlags::SFD_CLOEXEC);
        only.is_ok_and(|only| ready([only.as_fd()], Some(Duration::ZERO)) == [true])
    }

    /// Sends `signal` to `target`, which includes this process, and lets it take effect here.
    pub fn suffer(&self, signal: i32, target: i32) {
        sys::kill(target, signal);
        if let Ok(set) = Signal::try_from(signal).map(SigSet::from) {
            let _ = set.thread_unblock().and(set.thread_block());
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Waits until one of `fds` can be read or has closed, and says which.
pub fn ready<const N: usize>(fds: [BorrowedFd<'_>; N], timeout: Option<Duration>) -> [bool; N] {
    let mut polled = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let _ = ppoll(&mut polled, timeout.map(Into::into), None);
    polled.map(|fd| fd.any() == Some(true))
}

/// Lets go of pipes on stdin and stdout, so that the other end notices when the command closes them.
pub fn release_stdio() {
    let [stdin, stdout, _] = sys::stdio();
    if let Ok(null) = File::open("/dev/null") {
        let _ = (!stdin.is_terminal()).then(|| dup2_stdin(&null));
        let _ = (!stdout.is_terminal()).then(|| dup2_stdout(&null));
    }
}

/// Makes this process the parent of any descendant that loses its own. Returns the children that it has already.
pub fn adopt_orphans() -> Result<Vec<i32>, String> {
    nix::sys::prctl::set_child_subreaper(true).context(|| "cannot become a subreaper")?;
    Ok(if sys::has_children() { own_children().collect() } else { Vec::new() })
}

/// Whether /proc is there, and numbers processes as we do.
pub fn has_own_proc() -> bool {
    fs::metadata(format!("/proc/self/task/{}/children", getpid())).is_ok()
}

/// With no /proc, as in a bare chroot, every number is tried, from those that were given out after ours.
fn own_children() -> Box<dyn Iterator<Item = i32>> {
    const PID_MAX_LIMIT: i32 = 1 << 22;
    match getpid().as_raw() {
        own if has_own_proc() => Box::new(children(own).into_iter()),
        own => Box::new((own..PID_MAX_LIMIT).chain(1..own).filter(|&pid| sys::is_child(pid))),
    }
}

/// Kills children, and the orphans that this makes, until only `spared` are left.
pub fn end_children(spared: &[i32]) {
    // The usual case needs no look at /proc.
    while sys::has_children() {
        let doomed = own_children().filter(|child| !spared.contains(child));
        let killed: Vec<_> = doomed.inspect(|&child| sys::kill(child, libc::SIGKILL)).collect();
        if killed.is_empty() {
            return;
        }
        killed.iter().for_each(|&child| drop(sys::wait(child, 0)));
    }
}

/// Kills every other process of the PID namespace that this one is init of.
pub fn end_namespace() {
    if getpid().as_raw() == 1 && sys::has_children() {
        sys::kill(-1, libc::SIGKILL);
        while sys::wait(-1, 0).is_ok() {}
    }
}

/// Of every thread of `process`.
pub fn children(process: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists: String = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    lists.split(' ').filter_map(|pid| pid.parse().ok()).collect()
}
