//! The last steps, in the process that becomes the command.

use std::ffi::CString;
use std::fs;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::unistd::Pid;
use porta_layout::Layout;
use porta_plan::RawPath;

use super::sys;
use crate::report::Report;
use crate::{Context, Run, channel, limits, program};

/// Returns once the command has been executed. The inner error is a program that could not be.
pub fn spawn(run: &Run, env: &[CString], profile: &str, layout: &Layout<'_>) -> Result<Result<Pid, Report>, String> {
    let arguments = program::arguments(run)?;
    // Seatbelt does not look at what is open already.
    for entry in fs::read_dir("/dev/fd").context(|| "cannot list inherited descriptors")?.flatten() {
        let fd = entry.file_name().to_str().and_then(|name| name.parse().ok());
        fd.filter(|&fd| fd > 2).into_iter().for_each(sys::close_on_exec);
    }
    // The child says nothing if it execs, so that a failed launch is never taken for the command's own doing.
    let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
    let child = sys::fork(|| {
        let failure = limits::apply(&run.plan.policy.limits, 0).and_then(|()| sys::apply_profile(profile)).map(|()| {
            program::exec(run, &arguments, env).map(|(program, errno)| (RawPath::from(program), errno as i32))
        });
        channel::send(&theirs, &failure);
    });
    let child = child.context(|| "cannot start a process")?;
    drop(theirs);
    let Some(failure) = channel::receive::<Result<Option<(RawPath, i32)>, String>>(&ours) else { return Ok(Ok(child)) };
    let _ = crate::sys::wait(child.as_raw(), 0);
    let failure = failure?.map(|(program, errno)| (program.to_path_buf(), Errno::from_raw(errno)));
    Ok(Err(program::not_started(failure, run, layout)))
}
