//! Tells a signal sent to our process group from one sent to us alone. The command has had the first kind already,
//! and must get each signal once. The kernel does not say which it was, but a second member of the group can.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sched::CloneFlags;
use nix::unistd::Pid;

use super::processes::{self, Signals};
use super::sys;
use crate::channel;

pub struct Witness {
    pid: Pid,
    socket: UnixStream,
}

impl Witness {
    /// `to_init` must close when the supervisor dies, so the witness lets go of it.
    pub fn start(signals: &Signals, to_init: &UnixStream) -> Option<Self> {
        let (ours, theirs) = UnixStream::pair().ok()?;
        let testify = || {
            let _ = (nix::unistd::close(to_init.as_raw_fd()), nix::unistd::close(ours.as_raw_fd()));
            let _ = nix::sys::prctl::set_name(c"porta-witness");
            let mut seen = Vec::new();
            while let Some(signal) = channel::receive::<i32>(&theirs) {
                seen.extend(std::iter::from_fn(|| signals.next()).map(|info| info.ssi_signo.cast_signed()));
                let found = seen.iter().position(|&seen| seen == signal);
                channel::send(&theirs, &found.map(|at| seen.remove(at)).is_some());
            }
        };
        Some(Self { pid: sys::fork(CloneFlags::empty(), testify).ok()?, socket: ours })
    }

    /// The kernel signals a group's newest member first, so by now the witness has it if it ever will.
    pub fn received(&mut self, signal: i32) -> bool {
        channel::send(&self.socket, &signal);
        while processes::ready([self.socket.as_fd()], Some(Duration::from_millis(200))) == [false] {
            // It was stopped with the group, and we were continued alone.
            sys::kill(self.pid.as_raw(), libc::SIGCONT);
        }
        channel::receive(&self.socket).unwrap_or(false)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        sys::kill(self.pid.as_raw(), libc::SIGKILL);
        let _ = sys::wait(self.pid.as_raw(), 0);
    }
}
