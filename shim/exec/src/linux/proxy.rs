//! Init's side of the proxy's start.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::messages::Forward;
use super::processes;
use crate::helper::{Ready, TrustFile};
pub use crate::proxy::*;
use crate::refusals::Note;
use crate::{Context, channel};

/// Serves the proxy until it is ready.
pub fn await_ready(proxy: &UnixStream, supervisor: &UnixStream) -> Result<Ready, String> {
    loop {
        // It may be waiting for a passphrase, and anything that the supervisor has to say now is a signal or its death.
        if processes::ready([proxy.as_fd(), supervisor.as_fd()], None) == [false, true]
            && channel::receive(supervisor)
                .is_none_or(|forward: Forward| forward.signal != libc::SIGWINCH && forward.signal != libc::SIGCONT)
        {
            return Err("interrupted while the proxy was starting".into());
        }
        if processes::ready([proxy.as_fd()], Some(std::time::Duration::ZERO)) == [true]
            && let Some(started) = serve_one(proxy, drop).ok_or(ENDED_EARLY)?
        {
            return started;
        }
    }
}

/// The proxy notes a refusal before it answers, so what the command saw is waiting here. It may go on noting more.
pub fn take_last_notes(proxy: &UnixStream, note: impl Fn(Note)) {
    const MAX_WAITING: usize = 10_000;
    let is_waiting = || processes::ready([proxy.as_fd()], Some(std::time::Duration::ZERO)) == [true];
    let _ = (0..MAX_WAITING).all(|_| is_waiting() && serve_one(proxy, &note).is_some());
}

/// With no mount of our own to put it on. The broker lets the command read it, and nothing else.
pub fn publish_on_host(file: &TrustFile) -> Result<PathBuf, String> {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    let path = PathBuf::from(format!("/dev/shm/porta-{}-{now}-{}", std::process::id(), file.name));
    let written = File::options()
        .write(true)
        .create_new(true)
        .mode(0o400)
        .open(&path)
        .and_then(|mut made| made.write_all(file.text.as_bytes()));
    written.context(|| format!("cannot write {}", path.display())).map(|()| path)
}
