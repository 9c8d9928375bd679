//! The last steps, in the process that becomes the command.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use landlock::RulesetCreated;
use nix::unistd::Pid;
use porta_layout::Layout;
use porta_plan::linux::Instruction;

use super::ceilings::Ceilings;
use super::processes::Signals;
use super::{Failure, sys};
use crate::{Context, Run, program};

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
        let arguments = program::arguments(self.run)?;
        let (mut ruleset, mut failure) = (Some(ruleset), None);
        let child = || {
            failure = ruleset.take().map(|ruleset| {
                self.confine(ruleset, filter, broker).map(|()| program::exec(self.run, &arguments, self.env))
            })
        };
        let pid = sys::vfork_and_leave_group(child).context(|| "cannot start a process")?;
        let Some(failure) = failure else { return Ok(pid) };
        let _ = sys::wait(pid.as_raw(), 0);
        Err(Failure::NotStarted(program::not_started(failure?, self.run, self.layout).into()))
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
}

/// Confines the calling thread. Landlock sets no_new_privs too.
pub fn restrict(ruleset: RulesetCreated) -> Result<(), String> {
    sys::drop_capabilities().context(|| "cannot drop capabilities")?;
    ruleset.restrict_self().map(drop).context(|| "cannot apply the Landlock ruleset")
}
