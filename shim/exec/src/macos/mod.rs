//! Two processes make a run. The command applies the profile and execs. This one stands in for it, holds it to its
//! timeout and its memory ceiling, and cleans up.

mod command;
mod log;
pub mod probe;
mod scratch;
pub mod seal;
mod supervisor;
#[allow(unsafe_code)]
pub(crate) mod sys;

use porta_layout::{Layout, Suspects};
use porta_plan::macos::{self, Macos, OfRun};
use porta_plan::{Lowering, Plan};

use crate::proxy::{self, ProxyProcess};
use crate::refusals::{Note, Refusals};
use crate::report::{Report, ReportFile};
use crate::scratch::Scratch;
use crate::{Run, hold, summary, violations};
use supervisor::Supervisor;

/// A profile.
pub type Confinement = String;

pub(crate) fn run(run: &mut Run, report_file: Option<ReportFile>) -> u8 {
    let mut supervisor = match Supervisor::new() {
        Ok(supervisor) => supervisor,
        Err(error) => return Report::refused(error).announce(report_file),
    };
    let report = launch(run, &mut supervisor).unwrap_or_else(Report::refused);
    let exit_code = report.announce(report_file);
    supervisor.end_like(&report);
    exit_code
}

fn launch(run: &mut Run, supervisor: &mut Supervisor) -> Result<Report, String> {
    let scratch = Scratch::new()?;
    let mark = scratch.mark();
    run.launch.grants.extend(scratch.grants());
    let (run, macos) = (&*run, lowering(&run.plan)?);
    let policy = &run.plan.policy;
    let start_proxy = |rules| ProxyProcess::start(run, rules, macos.proxy.as_ref(), false);
    let mut proxy = policy.network.proxy().map(start_proxy).transpose()?;

    let layout = Layout::new(&run.plan, &run.launch)?;
    let mut suspects = Suspects::at_launch(&layout);
    let (mut env, mut proxy_port) = (run.env.clone(), None);
    if let Some(proxy) = &mut proxy {
        let ready = supervisor.await_ready(&proxy.socket)?;
        proxy_port = proxy::address(&ready).map(|address| address.port());
        env = proxy::environment(run, ready, |file| scratch.publish(file))?;
    }
    scratch.name_in(&mut env);
    let of_run = OfRun { directory: Some(&scratch.tmp()), proxy_port, mark: Some(&mark) };
    let profile = macos::profile(macos, policy, &layout.rules, &of_run).map_err(|error| error.to_string())?;

    summary::accepted(&macos.gaps);
    let command = match command::spawn(run, &env, &profile, &layout)? {
        Ok(command) => command,
        Err(not_started) => return Ok(not_started),
    };
    proxy.iter_mut().for_each(|proxy| proxy.has_served = true);
    let mut refusals = Refusals::default();
    let mut report =
        supervisor.see_out(command, &mark, policy, proxy.as_ref().map(|proxy| &proxy.socket), &mut refusals);

    suspects.forget_exact_spellings();
    report.held = suspects.found(&layout).iter().filter_map(|path| hold::hold(path, policy)).collect();
    report.gaps.clone_from(&macos.gaps);
    let lines = policy.explains.then(|| log::violations(&mark, supervisor.started.elapsed())).flatten();
    for denial in violations::denials(lines.as_deref().unwrap_or_default(), policy, &layout.rules) {
        refusals.note(Note::Denied(denial));
    }
    // Without the log, an empty list says nothing.
    refusals.put_in(&mut report, lines.is_some());
    summary::print(run, &layout, &report);
    Ok(report)
}

fn lowering(plan: &Plan) -> Result<&Macos, String> {
    if let Lowering::Macos(macos) = &plan.lowering { Ok(macos) } else { Err("the plan is not for macOS".into()) }
}

pub fn shim_for(_: &Plan) -> &'static str {
    "porta-exec"
}

pub fn confine_helper(profile: &Confinement) -> Result<(), String> {
    sys::apply_profile(profile)
}

/// The run's profile keeps it from the helper's memory, and the helper ends when its socket does.
pub fn shield_helper() -> Result<(), String> {
    Ok(())
}
