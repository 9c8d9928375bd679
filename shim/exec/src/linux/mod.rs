//! Three processes make a run.
//!
//! The [`supervisor`] is the one that the caller started. It stands in for the command: it passes signals on, stops
//! when the command stops, and ends as the command ended. [`init`] is PID 1 of the sandbox. It builds the mounts, keeps
//! them in place, and cleans up, even when the supervisor is killed. The [`command`] confines itself and execs.

mod ceilings;
mod cgroup;
mod channel;
mod command;
pub mod helper;
mod hold;
mod init;
mod missing_grant;
mod mounts;
mod namespaces;
mod notices;
pub mod probe;
mod processes;
mod proxy;
mod ruleset;
mod supervisor;
#[allow(unsafe_code)]
pub(crate) mod sys;
mod terminal;
mod watch;
mod witness;

use porta_plan::linux::Confinement;

use crate::Run;
use crate::report::{Report, ReportFile};
use supervisor::Supervisor;

/// Which of the plan's two lowerings is being applied.
#[derive(Clone, Copy)]
enum Mode<'a> {
    Namespaces,
    /// With the reason that the host gave.
    NoNamespaces(&'a str),
}

impl Mode<'_> {
    fn has_namespaces(self) -> bool {
        matches!(self, Self::Namespaces)
    }

    fn confinement(self, run: &Run) -> &Confinement {
        let linux = &run.plan.linux;
        if self.has_namespaces() { &linux.with_namespaces } else { &linux.without_namespaces }
    }
}

enum Failure {
    /// The host refused a namespace or a mount, so the other lowering may do.
    Namespaces(String),
    NotStarted(Box<Report>),
}

impl From<String> for Failure {
    fn from(error: String) -> Self {
        Self::NotStarted(Report::refused(error).into())
    }
}

pub(crate) fn run(run: &Run, report_file: Option<ReportFile>) -> u8 {
    let mut supervisor = match probe::require_landlock(run.plan.linux.landlock_abi).and_then(|()| Supervisor::new(run))
    {
        Ok(supervisor) => supervisor,
        Err(error) => return Report::refused(error).announce(report_file),
    };
    let report = match supervisor.attempt(Mode::Namespaces) {
        Err(reason) => supervisor.attempt(Mode::NoNamespaces(&reason)).unwrap_or_else(Report::refused),
        Ok(report) => report,
    };
    let exit_code = report.announce(report_file);
    supervisor.end_like(&report);
    exit_code
}
