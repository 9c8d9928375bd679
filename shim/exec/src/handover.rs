//! Becoming another of porta's binaries, with a plan passed by descriptor.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{env, io};

use porta_plan::wasm::Task;
use porta_plan::{Handoff, Network, Plan, Policy, codec};

use crate::environment;
pub use crate::platform::shim_for;
use crate::platform::sys;

const WASM: &str = "porta-wasm";
/// A module that is new is compiled in a sandbox.
const READ_BY_A_LAUNCH: [&str; 2] = ["HOME", "XDG_RUNTIME_DIR"];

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
    let words = command_line(name, arguments)?;
    // std's exec would reset SIGPIPE, which is the caller's to pass on.
    Ok(nix::unistd::execv(&words[0], &words)?)
}

/// Whether the seal is all that a guest needs: there is no ceiling to hold it to, and nothing to explain.
pub fn needs_no_supervisor(plan: &Plan, handoff: &Handoff) -> bool {
    let Policy { limits, explains, network, .. } = &plan.policy;
    plan.lowering.seal().is_some()
        && handoff.task == Task::Run
        && (limits.is_empty() && !explains && *network == Network::None)
}

/// Such a guest may run in the very process that this starts, which must then never have held the caller's variables.
/// Returns why it did not start.
pub fn become_wasm(plan: &Plan, mut handoff: Handoff, arguments: impl Iterator<Item = OsString>) -> String {
    let Err(error) = if needs_no_supervisor(plan, &handoff) {
        match environment::of_command(plan, &handoff, &plan.roots) {
            Ok(variables) => handoff.environment = Some(variables),
            Err(error) => return error,
        }
        exec_without_variables(WASM, plan, &handoff, arguments)
    } else {
        exec(WASM, plan, &handoff, arguments)
    };
    format!("cannot start {WASM}, which must lie beside porta and porta-exec: {error}")
}

fn exec_without_variables(
    name: &str,
    plan: &Plan,
    handoff: &Handoff,
    arguments: impl Iterator<Item = OsString>,
) -> io::Result<Infallible> {
    let (_file, to_plan) = plan_file(plan, handoff)?;
    let words = command_line(name, to_plan.into_iter().chain(arguments))?;
    let kept = READ_BY_A_LAUNCH.iter().filter_map(|name| environment::assignment(name.into(), env::var_os(name)?).ok());
    Err(sys::execve(&words[0], &words, &Vec::from_iter(kept)).into())
}

fn command_line(name: &str, arguments: impl Iterator<Item = OsString>) -> io::Result<Vec<CString>> {
    let words = [sibling(name)?.into()].into_iter().chain(arguments);
    words.map(|word: OsString| Ok(CString::new(word.into_vec())?)).collect()
}
