//! Becoming another of porta's binaries, with a plan passed by descriptor.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{env, io};

use nix::unistd::{execv, execve, getpid};
use porta_layout::{Launch, VARIABLES};
use porta_plan::wasm::Task;
use porta_plan::{Handoff, Network, Plan, Policy, codec};

pub use crate::platform::shim_for;
use crate::platform::sys;
use crate::{Context, environment};

const WASM: &str = "porta-wasm";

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
    replace_with(name, to_plan.into_iter().chain(arguments), None)
}

/// With no `variables`, it gets ours.
pub(crate) fn replace_with(
    name: &str,
    arguments: impl Iterator<Item = OsString>,
    variables: Option<&[CString]>,
) -> io::Result<Infallible> {
    let words = [sibling(name)?.into()].into_iter().chain(arguments);
    let words = words.map(|word: OsString| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>()?;
    // std's exec would reset SIGPIPE, which is the caller's to pass on.
    Ok(variables.map_or_else(|| execv(&words[0], &words), |variables| execve(&words[0], &words, variables))?)
}

/// Whether the seal is all that a guest needs: there is no ceiling to hold it to, and nothing to explain.
pub fn needs_no_supervisor(plan: &Plan, handoff: &Handoff) -> bool {
    let Policy { limits, explains, network, .. } = &plan.policy;
    let is_plain_run = handoff.task == Task::Run && limits.is_empty() && !explains && *network == Network::None;
    // The kernel sends a container's first process only the signals that it handles.
    plan.lowering.seal().is_some() && is_plain_run && getpid().as_raw() != 1
}

/// A guest that needs no supervisor may run in the very process that this starts, which must then never have held the
/// caller's variables.
pub fn become_wasm(
    plan: &Plan,
    mut handoff: Handoff,
    arguments: impl Iterator<Item = OsString>,
) -> Result<Infallible, String> {
    let failed = || format!("cannot start {WASM}, which must lie beside porta and porta-exec");
    if !needs_no_supervisor(plan, &handoff) {
        return exec(WASM, plan, &handoff, arguments).context(failed);
    }
    if handoff.environment.is_none() {
        handoff.environment = Some(environment::of_command(plan, &handoff, &Launch::capture(plan, None)?.roots)?);
    }
    let (_file, to_plan) = plan_file(plan, &handoff).context(failed)?;
    // It may yet have to start a launch, which reads these.
    let kept = VARIABLES.iter().filter_map(|name| environment::assignment(name.into(), env::var_os(name)?).ok());
    replace_with(WASM, to_plan.into_iter().chain(arguments), Some(&Vec::from_iter(kept))).context(failed)
}
