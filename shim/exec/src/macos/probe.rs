//! What this host can enforce, found by trying.

use std::os::unix::net::UnixStream;

use super::{log, sys};
use crate::{Context, channel};

pub fn seatbelt() -> Result<(), String> {
    let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
    let child = sys::fork(move || channel::send(&theirs, &sys::apply_profile("(version 1)(deny default)")));
    let _ = crate::sys::wait(child.context(|| "cannot start a process")?.as_raw(), 0);
    channel::receive(&ours).unwrap_or_else(|| Err("the attempt was killed".into()))
}

pub fn system_log() -> Result<(), String> {
    let output = std::process::Command::new(log::PROGRAM)
        .args(["show", "--last", "1m", "--predicate", "FALSEPREDICATE"])
        .output();
    let output = output.context(|| format!("cannot run {}", log::PROGRAM))?;
    output.status.success().then_some(()).ok_or_else(|| "reading it needs an administrator's account".into())
}
