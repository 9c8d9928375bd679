//! Finding the command's program and becoming it.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use porta_layout::Layout;
use porta_plan::Printable;

use crate::report::{CANNOT_EXECUTE, NOT_FOUND, Report};
use crate::{Context, Run, missing_grant, sys};

pub fn arguments(run: &Run) -> Result<Vec<CString>, String> {
    let arguments = run.command.iter().map(|argument| CString::new(argument.as_bytes()));
    arguments.collect::<Result<_, _>>().context(|| "cannot pass an argument")
}

/// Searches as `execvp` does. If it returns, it is with the first program that exists and why that did not start.
pub fn exec(run: &Run, arguments: &[CString], env: &[CString]) -> Option<(PathBuf, Errno)> {
    let mut first = None;
    for program in candidates(&run.command[0], env) {
        let path = CString::new(program.as_os_str().as_bytes()).ok()?;
        let mut errno = sys::execve(&path, arguments, env);
        if errno == Errno::ENOEXEC && missing_grant::is_text(&program) {
            errno = sys::execve(c"/bin/sh", &[&[c"sh".into(), path], &arguments[1..]].concat(), env);
        }
        let is_named = program == run.command[0];
        if first.is_none() && (program.exists() || (is_named && errno == Errno::EACCES)) {
            first = Some((program, errno));
        }
        if !matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) {
            break;
        }
    }
    first
}

/// From what [`exec`] returned.
pub fn not_started(failure: Option<(PathBuf, Errno)>, run: &Run, layout: &Layout<'_>) -> Report {
    match failure {
        Some((program, errno)) => {
            let cause = missing_grant::to_start(&program, run, layout).unwrap_or_else(|| match errno {
                Errno::ENOENT => "its interpreter does not exist".into(),
                _ => errno.desc().into(),
            });
            Report::not_started(CANNOT_EXECUTE, format!("cannot run {}: {cause}", Printable(program)))
        }
        None => Report::not_started(NOT_FOUND, format!("{}: command not found", Printable(&run.command[0]))),
    }
}

/// Where the command's own PATH says that `name` may be.
pub fn candidates<'a>(name: &'a OsStr, env: &'a [CString]) -> impl Iterator<Item = PathBuf> + 'a {
    let path = env.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"PATH="));
    let path = if name.as_bytes().contains(&b'/') { b"" } else { path.unwrap_or(b"/usr/local/bin:/usr/bin:/bin") };
    let directories = path.split(|&byte| byte == b':').filter(move |_| !name.is_empty());
    directories.map(move |directory| Path::new(OsStr::from_bytes(directory)).join(name))
}
