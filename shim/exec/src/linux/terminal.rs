//! The controlling terminal.
//!
//! The command normally stays in the caller's process group, so pipelines and job control work as they did. But that
//! group has no number inside the PID namespace, which an interactive shell cannot cope with. So a command that has
//! the terminal to itself gets a group of its own, and that group gets the terminal.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::sys;

pub struct Terminal {
    device: Option<File>,
    was_foreground: bool,
    handed_over: bool,
    /// Who had the terminal when the command stopped.
    resume_to: Option<Pid>,
}

impl Terminal {
    pub fn find() -> Self {
        let device = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok();
        let was_foreground = device.as_ref().is_some_and(is_foreground);
        let handed_over = was_foreground && sys::stdio()[..2].iter().all(is_foreground);
        Self { device, was_foreground, handed_over, resume_to: None }
    }

    pub fn exists(&self) -> bool {
        self.device.is_some()
    }

    pub fn is_handed_over(&self) -> bool {
        self.handed_over
    }

    /// Gives the terminal to the calling process's group.
    pub fn take(&self) {
        self.give(getpgrp());
    }

    /// For a stop. Returns whether the command had the terminal.
    pub fn take_back(&mut self) -> bool {
        let holder = self.holder().filter(|_| self.handed_over && self.was_foreground);
        if holder.is_some() {
            self.resume_to = holder;
            self.was_foreground = false;
            self.take();
        }
        holder.is_some()
    }

    /// After `fg`, but not after `bg`.
    pub fn hand_over_again(&mut self, init: Pid) {
        if self.handed_over && self.device.as_ref().is_some_and(is_foreground) {
            self.was_foreground = true;
            let group = self.resume_to.take().unwrap_or(init);
            self.give(group);
        }
    }

    /// For init, once the command has gone. A group outside the PID namespace reads as 0.
    pub fn take_unless_in_background(&self) -> bool {
        let is_ours =
            |group: Pid| group == getpgrp() || (group.as_raw() > 1 && killpg(group, None) == Err(Errno::ESRCH));
        self.holder().is_some_and(is_ours).then(|| self.take()).is_some()
    }

    pub fn take_back_if_abandoned(&self) {
        if self.was_foreground && self.holder().is_some_and(|group| killpg(group, None) == Err(Errno::ESRCH)) {
            self.take();
        }
    }

    fn holder(&self) -> Option<Pid> {
        tcgetpgrp(self.device.as_ref()?).ok()
    }

    fn give(&self, group: Pid) {
        // A terminal that has hung up is nobody's.
        let _ = self.device.as_ref().map(|device| tcsetpgrp(device, group));
    }
}

fn is_foreground(terminal: impl std::os::fd::AsFd) -> bool {
    tcgetpgrp(terminal) == Ok(getpgrp())
}
