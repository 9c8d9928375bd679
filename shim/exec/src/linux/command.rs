//! The last steps, in the process that becomes the command.

use std::ffi::{CString, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use landlock::RulesetCreated;
use nix::errno::Errno;
use nix::unistd::Pid;
use porta_layout::Layout;
use porta_plan::Printable;
use porta_plan::linux::Instruction;

use super::ceilings::Ceilings;
use super::processes::Signals;
use super::{Failure, missing_grant, sys};
use crate::report::{CANNOT_EXECUTE, NOT_FOUND, Report};
use crate::{Context, Run};

pub(super) struct Command<'a> {
    pub run: &'a Run,
    pub env: &'a [CString],
    pub layout: &'a Layout<'a>,
    pub ceilings: &'a Ceilings<'a>,
    pub signals: &'a Signals,
}

impl Command<'_> {
    /// Returns once the command has been executed.
    pub fn spawn(
        &self,
        ruleset: RulesetCreated,
        filter: &[Instruction],
        broker: Option<&dyn Fn(OwnedFd)>,
    ) -> Result<Pid, Failure> {
        let arguments = self.run.command.iter().map(|argument| CString::new(argument.as_bytes()));
        let arguments = arguments.collect::<Result<Vec<_>, _>>().context(|| "cannot pass an argument")?;
        let (mut ruleset, mut failure) = (Some(ruleset), None);
        let child = || {
            failure =
                ruleset.take().map(|ruleset| self.confine(ruleset, filter, broker).map(|()| self.exec(&arguments)))
        };
        let pid = sys::vfork_and_leave_group(child).context(|| "cannot start a process")?;
        let Some(failure) = failure else { return Ok(pid) };
        let _ = sys::wait(pid.as_raw(), 0);
        let report = match failure? {
            Some((program, errno)) => {
                let cause = missing_grant::to_start(&program, self.run, self.layout).unwrap_or_else(|| match errno {
                    Errno::ENOENT => "its interpreter does not exist".into(),
                    _ => errno.desc().into(),
                });
                Report::not_started(CANNOT_EXECUTE, format!("cannot run {}: {cause}", Printable(program)))
            }
            None => Report::not_started(NOT_FOUND, format!("{}: command not found", Printable(&self.run.command[0]))),
        };
        Err(Failure::NotStarted(report.into()))
    }

    fn confine(
        &self,
        ruleset: RulesetCreated,
        filter: &[Instruction],
        broker: Option<&dyn Fn(OwnedFd)>,
    ) -> Result<(), Failure> {
        self.ceilings.apply()?;
        sys::close_on_exec_beyond_stdio().context(|| "cannot close inherited descriptors")?;
        restrict(ruleset)?;
        let installed = sys::install_filter(filter, broker.is_some());
        match broker {
            Some(broker) => {
                _ = installed.context(|| "cannot listen to a seccomp filter").map_err(Failure::Unavailable)?.map(broker)
            }
            None => _ = installed.context(|| "cannot apply the seccomp filter, and nothing runs without it")?,
        }
        self.ceilings.restore_open_files()?;
        Ok(self.signals.hand_back().context(|| "cannot restore signals")?)
    }

    /// Searches as `execvp` does. If it returns, it is with the first program that exists and why that did not start.
    fn exec(&self, arguments: &[CString]) -> Option<(PathBuf, Errno)> {
        let mut first = None;
        for program in candidates(&self.run.command[0], self.env) {
            let path = CString::new(program.as_os_str().as_bytes()).ok()?;
            let mut errno = sys::execve(&path, arguments, self.env);
            if errno == Errno::ENOEXEC && missing_grant::is_text(&program) {
                errno = sys::execve(c"/bin/sh", &[&[c"sh".into(), path], &arguments[1..]].concat(), self.env);
            }
            let is_named = program == self.run.command[0];
            if first.is_none() && (program.exists() || (is_named && errno == Errno::EACCES)) {
                first = Some((program, errno));
            }
            if !matches!(errno, Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) {
                break;
            }
        }
        first
    }
}

/// Confines the calling thread. Landlock sets no_new_privs too.
pub fn restrict(ruleset: RulesetCreated) -> Result<(), String> {
    sys::drop_capabilities().context(|| "cannot drop capabilities")?;
    ruleset.restrict_self().map(drop).context(|| "cannot apply the Landlock ruleset")
}

/// Where the command's own PATH says that `name` may be.
pub fn candidates<'a>(name: &'a OsStr, env: &'a [CString]) -> impl Iterator<Item = PathBuf> + 'a {
    let path = env.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"PATH="));
    let path = if name.as_bytes().contains(&b'/') { b"" } else { path.unwrap_or(b"/usr/local/bin:/usr/bin:/bin") };
    let directories = path.split(|&byte| byte == b':').filter(move |_| !name.is_empty());
    directories.map(move |directory| Path::new(OsStr::from_bytes(directory)).join(name))
}
