//! Becoming another of porta's binaries, with a plan passed by descriptor.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use porta_plan::{Handoff, Plan, codec};

pub use crate::platform::shim_for;
use crate::platform::sys;

/// Beside this binary, and never from PATH, where a sandboxed run may be able to write.
pub fn sibling(name: &str) -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// A file that the next program inherits, and the arguments that tell it so.
pub fn plan_file(plan: &Plan, handoff: &Handoff) -> io::Result<(File, [OsString; 2])> {
    let file = sys::in_memory(&codec::encode_with_handoff(plan, handoff).map_err(io::Error::other)?)?;
    let arguments = ["--plan-fd".into(), file.as_raw_fd().to_string().into()];
    Ok((file, arguments))
}

pub fn exec(
    name: &str,
    plan: &Plan,
    handoff: &Handoff,
    arguments: impl Iterator<Item = OsString>,
) -> io::Result<Infallible> {
    let (_file, to_plan) = plan_file(plan, handoff)?;
    replace_with(name, to_plan.into_iter().chain(arguments))
}

pub(crate) fn replace_with(name: &str, arguments: impl Iterator<Item = OsString>) -> io::Result<Infallible> {
    let words = [sibling(name)?.into()].into_iter().chain(arguments);
    let words = words.map(|word: OsString| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>()?;
    // std's exec would reset SIGPIPE, which is the caller's to pass on.
    Ok(nix::unistd::execv(&words[0], &words)?)
}
