//! What init gives the broker, and how it starts it. The broker's own code is only in `porta-broker`.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use landlock::RulesetCreated;
use nix::unistd::Pid;
use porta_plan::linux::Duties;
use porta_plan::{Policy, Rules};

pub use super::mounts::{PUBLISHED, REGRANTED, link_to, open_exact};
pub use super::processes::children;
pub use super::ruleset::Granted;
use super::{Failure, command, processes, sys};
use crate::Context;
use crate::refusals::{Note, Refusals};

/// Answers the calls that arrive on the descriptor, until there are no more.
pub type Serve = fn(Assignment, OwnedFd);
/// Starts the command, and hands its filter's listener to the function.
type Spawn<'a> = Box<dyn FnOnce(&dyn Fn(OwnedFd)) -> Result<Pid, Failure> + Send + 'a>;

/// Pointers, so that `porta-exec`, which makes none of these, carries no code for threads.
#[derive(Clone, Copy)]
pub(crate) struct Service {
    serve: Serve,
    start: fn(Serve, Assignment, RulesetCreated, Spawn<'_>) -> Result<Pid, Failure>,
}

impl Service {
    pub fn new(serve: Serve) -> Self {
        Self { serve, start: with_broker }
    }

    pub(super) fn start(self, task: Assignment, ruleset: RulesetCreated, spawn: Spawn<'_>) -> Result<Pid, Failure> {
        (self.start)(self.serve, task, ruleset, spawn)
    }
}

pub struct Assignment {
    pub duties: Duties,
    pub policy: Policy,
    /// As they were at launch.
    pub rules: Rules,
    pub granted: Granted,
    pub stdio: Vec<(u64, u64)>,
    pub has_own_network: bool,
    /// Where the proxy listens, and the files that it gave the command.
    pub proxy: Option<SocketAddr>,
    pub published: Vec<PathBuf>,
    pub findings: Arc<Findings>,
}

/// What init and the broker tell each other.
#[derive(Default)]
pub struct Findings {
    refusals: Mutex<Refusals>,
    /// The run's own entries in the host's /dev/shm, with their inodes.
    made: Mutex<BTreeMap<PathBuf, u64>>,
    /// The guards as init last found them, until the broker has taken them.
    refreshed: Mutex<Option<Rules>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|found| found.ino())
}

impl Findings {
    pub fn note(&self, note: Note) {
        lock(&self.refusals).note(note);
    }

    pub fn take_refusals(&self) -> Refusals {
        std::mem::take(&mut lock(&self.refusals))
    }

    pub fn note_refreshed(&self, rules: &Rules) {
        *lock(&self.refreshed) = Some(rules.clone());
    }

    pub fn take_refreshed(&self) -> Option<Rules> {
        lock(&self.refreshed).take()
    }

    pub fn note_made(&self, path: &Path) {
        let mut made = lock(&self.made);
        if made.len().is_power_of_two() {
            made.retain(|path, made| inode(path) == Some(*made));
        }
        made.extend(inode(path).map(|inode| (path.to_owned(), inode)));
    }

    pub fn is_made(&self, path: &Path) -> bool {
        let made = lock(&self.made);
        path.ancestors().any(|top| made.get(top).is_some_and(|&made| inode(top) == Some(made)))
    }

    /// As a private /dev/shm would go.
    pub fn remove_made(&self) {
        for (path, _) in lock(&self.made).iter().filter(|(path, made)| inode(path) == Some(**made)) {
            let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        }
    }
}

/// The device and inode of each stdio file.
pub(super) fn stdio_files() -> Vec<(u64, u64)> {
    sys::stdio().iter().flat_map(nix::sys::stat::fstat).map(|stat| (stat.st_dev, stat.st_ino)).collect()
}

/// Why the broker could not read the command's memory here, if it could not.
pub(super) fn check_host(has_namespaces: bool) -> Result<(), String> {
    if !has_namespaces && !processes::has_own_proc() {
        return Err("it needs /proc/self/task/*/children".into());
    }
    if fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope.trim() > "1") {
        return Err("the sysctl kernel.yama.ptrace_scope is above 1".into());
    }
    nix::sys::uio::process_vm_readv(nix::unistd::getpid(), &mut [], &[])
        .map(drop)
        .context(|| "cannot read another process's memory")
}

/// Runs `spawn` on a thread that is confined as the broker is. The broker's thread and the command both inherit that,
/// and Landlock lets a process look into another only if the other's ruleset lies inside its own.
fn with_broker(
    serve: Serve,
    assignment: Assignment,
    ruleset: RulesetCreated,
    spawn: Spawn<'_>,
) -> Result<Pid, Failure> {
    let confined = || {
        command::restrict(ruleset)?;
        let (listener, arrival) = mpsc::sync_channel(1);
        thread::Builder::new()
            .spawn(move || arrival.recv().map(|listener| serve(assignment, listener)))
            .context(|| "cannot start the broker")?;
        spawn(&|arrived| _ = listener.try_send(arrived))
    };
    sys::on_lasting_thread(confined).context(|| "cannot start the broker")?
}
