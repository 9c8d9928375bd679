//! Three processes make a run.
//!
//! The [`supervisor`] is the one that the caller started. It stands in for the command: it passes signals on, stops
//! when the command stops, and ends as the command ended. [`init`] is PID 1 of the sandbox. It builds the mounts, keeps
//! them in place, and cleans up, even when the supervisor is killed. The [`command`] confines itself and execs.

pub mod brokering;
mod ceilings;
mod cgroup;
mod channel;
mod command;
pub mod handover;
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

/// Which of the plan's lowerings is being applied, and why the one before would not do.
#[derive(Clone, Copy)]
enum Mode<'a> {
    Namespaces,
    NoNamespaces(&'a str),
    NoBroker(&'a str),
}

impl Mode<'_> {
    fn has_namespaces(self) -> bool {
        matches!(self, Self::Namespaces)
    }

    fn confinement(self, run: &Run) -> &Confinement {
        match self {
            Self::Namespaces => &run.plan.linux.with_namespaces,
            Self::NoNamespaces(_) => &run.plan.linux.without_namespaces,
            Self::NoBroker(_) => &run.plan.linux.without_broker,
        }
    }
}

enum Failure {
    /// The host refused a namespace, a mount or the broker, so the next lowering may do.
    Unavailable(String),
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
    let first = run.handoff.no_namespaces.clone().map_or_else(|| supervisor.attempt(Mode::Namespaces), Err);
    let report = first.unwrap_or_else(|no_namespaces| {
        supervisor.attempt(Mode::NoNamespaces(&no_namespaces)).unwrap_or_else(|no_broker| {
            let reasons =
                format!("this host refuses namespaces ({no_namespaces}), and the broker cannot stand in ({no_broker})");
            supervisor.attempt(Mode::NoBroker(&reasons)).unwrap_or_else(Report::refused)
        })
    });
    let exit_code = report.announce(report_file);
    supervisor.end_like(&report);
    exit_code
}
