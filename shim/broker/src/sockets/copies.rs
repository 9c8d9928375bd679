//! Getting hold of the command's socket. Where `pidfd_getfd` is refused, as in Docker, we make each socket ourselves
//! and keep a copy for as long as we may need it. A copy keeps it from closing, so we look for those that the run has
//! closed.

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::socket::{SockType, getsockopt, sockopt};
use nix::sys::stat::{fstat, stat};
use nix::unistd::getpid;

use crate::caller::{Caller, processes_of_run};
use crate::{Answer, Reply, sys};

const FIRST_SWEEP_AT: usize = 64;

/// By inode.
type Kept = Arc<Mutex<HashMap<u64, OwnedFd>>>;

pub struct Copies {
    /// `None` where a copy can be had at any time.
    kept: Option<Kept>,
    sweep_at: usize,
    /// Those that we accept on, each with a link in /proc by which the run was last seen to hold it.
    listeners: HashMap<u64, PathBuf>,
}

impl Copies {
    pub fn new() -> Self {
        let kept = sys::copy_descriptor(getpid().as_raw(), 0).is_err().then(Kept::default);
        Self { kept, sweep_at: FIRST_SWEEP_AT, listeners: HashMap::new() }
    }

    fn with<T>(&self, action: impl FnOnce(&mut HashMap<u64, OwnedFd>) -> T) -> Option<T> {
        self.kept.as_ref()?.lock().ok().map(|mut kept| action(&mut kept))
    }

    /// The filter has let these arguments through, and they are in registers.
    pub fn create(&mut self, caller: &Caller) -> Answer {
        let Some(count) = self.with(|kept| kept.len()) else { return Ok(Reply::Continue) };
        if count >= self.sweep_at {
            self.forget_closed();
        }
        let file = sys::socket(caller.int(0), caller.int(1), caller.int(2))?;
        let (inode, copy) = (fstat(&file)?.st_ino, file.try_clone().map_err(|_| Errno::EMFILE)?);
        self.with(|kept| kept.insert(inode, copy));
        Ok(Reply::Descriptor { file, closes_on_exec: caller.int(1) & libc::SOCK_CLOEXEC != 0 })
    }

    /// The socket in the first argument. An error with no errno is one that we do not hold.
    pub fn get(&self, caller: &Caller) -> Result<OwnedFd, Option<Errno>> {
        if self.kept.is_none() {
            let copy = sys::copy_descriptor(caller.thread, caller.int(0))
                .or_else(|_| sys::copy_descriptor(caller.process()?, caller.int(0)))?;
            return Ok(caller.is_still_waiting().map(|()| copy)?);
        }
        match stat(&caller.link_to(caller.int(0))).map_err(|_| Errno::EBADF)? {
            found if found.st_mode & libc::S_IFMT != libc::S_IFSOCK => Err(Some(Errno::ENOTSOCK)),
            found => self.with(|kept| kept.get(&found.st_ino)?.try_clone().ok()).flatten().ok_or(None),
        }
    }

    /// Lets go of a stream socket when called. A datagram socket may be connected again.
    pub fn releaser(&self, socket: &OwnedFd) -> Option<impl FnOnce() + Send + use<>> {
        let kept = self.kept.clone().filter(|_| getsockopt(socket, sockopt::SockType) != Ok(SockType::Datagram))?;
        let inode = fstat(socket).ok()?.st_ino;
        Some(move || drop(kept.lock().map(|mut kept| kept.remove(&inode))))
    }

    pub fn keep_listener(&mut self, caller: &Caller, socket: &OwnedFd) -> nix::Result<()> {
        if self.kept.is_some() {
            self.listeners.insert(fstat(socket)?.st_ino, caller.link_to(caller.int(0)));
        }
        Ok(())
    }

    pub fn holds_listeners(&self) -> bool {
        !self.listeners.is_empty()
    }

    pub fn forget_closed_listeners(&mut self) {
        if !self.listeners.iter().all(|(&inode, link)| stat(link).is_ok_and(|found| found.st_ino == inode)) {
            self.forget_closed();
        }
    }

    /// Lets go of those that no process of the run has open. Returns whether there were any.
    pub fn forget_closed(&mut self) -> bool {
        let Some(before) = self.with(|kept| kept.len()) else { return false };
        // Twice, because one look can miss a process whose parent ends meanwhile.
        let mut open: HashMap<_, _> = open_sockets().chain(open_sockets()).collect();
        self.with(|kept| kept.retain(|inode, _| open.contains_key(inode)));
        self.listeners = self.listeners.keys().filter_map(|inode| open.remove_entry(inode)).collect();
        let after = self.with(|kept| kept.len()).unwrap_or_default();
        self.sweep_at = FIRST_SWEEP_AT.max(2 * after);
        after < before
    }
}

/// The run's sockets by inode, with their links in /proc. It looks only when it is read.
fn open_sockets() -> impl Iterator<Item = (u64, PathBuf)> {
    let processes = std::iter::once_with(processes_of_run).flatten();
    processes.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().flatten().filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        Some((target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?, entry.path()))
    })
}
