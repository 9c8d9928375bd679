//! Three processes make a run.
//!
//! The [`supervisor`] is the one that the caller started. It stands in for the command: it passes signals on, stops
//! when the command stops, and ends as the command ended. [`init`] is PID 1 of the sandbox. It builds the mounts, keeps
//! them in place, and cleans up, even when the supervisor is killed. The [`command`] confines itself and execs.

pub mod brokering;
mod ceilings;
mod cgroup;
mod command;
mod init;
mod messages;
mod mounts;
mod namespaces;
mod notices;
pub mod probe;
mod processes;
mod proxy;
mod question;
mod ruleset;
pub mod seal;
mod supervisor;
#[allow(unsafe_code)]
pub(crate) mod sys;
mod terminal;
mod watch;
mod witness;

use nix::sys::prctl;
use nix::sys::signal::Signal;
pub use porta_plan::linux::Confinement;
use porta_plan::linux::Linux;
use porta_plan::{Lowering, Plan};

use crate::report::{Report, ReportFile};
use crate::{Context, Run, handover};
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
            Self::Namespaces => &run.linux().with_namespaces,
            Self::NoNamespaces(_) => &run.linux().without_namespaces,
            Self::NoBroker(_) => &run.linux().without_broker,
        }
    }
}

impl Run {
    fn linux(&self) -> &Linux {
        let Lowering::Linux(linux) = &self.plan.lowering else { unreachable!("a plan for another system is refused") };
        linux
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

pub(crate) fn run(run: &mut Run, report_file: Option<ReportFile>) -> u8 {
    if run.handoff.is_delegated {
        let _ = prctl::set_pdeathsig(Signal::SIGKILL);
    }
    let mut supervisor = match probe::require_landlock(run.linux().landlock_abi).and_then(|()| Supervisor::new(run)) {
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

/// `porta-exec`, unless that would only become `porta-broker`. Either one enforces any plan.
pub fn shim_for(plan: &Plan) -> &'static str {
    let needs_broker = matches!(&plan.lowering, Lowering::Linux(linux) if linux.with_namespaces.broker.is_some())
        || probe::filter_refuses_namespaces();
    if needs_broker && handover::sibling("porta-broker").is_ok_and(|path| path.exists()) {
        "porta-broker"
    } else {
        "porta-exec"
    }
}

/// There the plan would be read only to be handed on. If `porta-broker` does not start, the launch says so later.
pub(crate) fn become_broker_in_a_container() {
    if probe::filter_refuses_namespaces() {
        let _ = handover::replace_with("porta-broker", std::env::args_os().skip(1), None);
    }
}

/// Confines the calling thread, and those that it starts.
pub fn confine_helper(confinement: &Confinement) -> Result<(), String> {
    command::restrict(ruleset::for_helper(&confinement.landlock)?)?;
    sys::install_filter(&confinement.seccomp.program, false).map(drop).context(|| "cannot apply the seccomp filter")
}

/// Before a helper takes any secret.
pub fn shield_helper() -> Result<(), String> {
    prctl::set_pdeathsig(Signal::SIGKILL).context(|| "cannot follow porta-exec")?;
    prctl::set_dumpable(false).context(|| "cannot hide the proxy's memory")
}
