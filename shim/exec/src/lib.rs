//! `porta-exec`: load a plan, apply it, run the command, and say how it ended. It knows no TOML, preset or path list.
#![deny(unsafe_code)]

#[cfg(not(target_os = "linux"))]
compile_error!("porta runs on Linux only, and never runs a command unconfined");

mod args;
mod environment;
pub mod linux;
pub mod report;

use std::ffi::{CString, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::path::Path;

use porta_layout::Launch;
use porta_plan::linux::Arch;
use porta_plan::{Handoff, Plan, Printable, codec};

use args::{Args, Source};
use linux::brokering::{Serve, Service};
pub use linux::{brokering, helper};
use report::{Report, ReportFile};

/// Defines the C `main`. Rust's own start-up would ignore SIGPIPE and reopen closed stdio, and the command must
/// inherit both as the caller left them.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        // SAFETY: with `#![no_main]` nothing else defines this symbol.
        #[unsafe(no_mangle)]
        extern "C" fn main() -> std::ffi::c_int {
            $crate::occupy_closed_stdio();
            $main().into()
        }
    };
}

/// Keeps our own files from landing on descriptors 0 to 2. The stand-ins close on exec.
pub fn occupy_closed_stdio() {
    use std::os::fd::AsRawFd;
    while let Some(file) = File::open("/dev/null").ok().filter(|file| file.as_raw_fd() < 3) {
        std::mem::forget(file);
    }
}

/// Everything that a run needs, read before anything is confined.
pub(crate) struct Run {
    plan: Plan,
    handoff: Handoff,
    launch: Launch,
    command: Vec<OsString>,
    env: Vec<CString>,
    /// Only in `porta-broker`.
    serve: Option<Service>,
}

pub fn main() -> u8 {
    main_with(None)
}

pub fn main_with_broker(serve: Serve) -> u8 {
    main_with(Some(Service::new(serve)))
}

fn main_with(serve: Option<Service>) -> u8 {
    let args = args::parse(std::env::args_os().skip(1));
    let report_file = match args.report.as_deref().map(ReportFile::create).transpose() {
        Ok(file) => file,
        Err(message) => return Report::refused(message).announce(None),
    };
    if args.help {
        let _ = std::io::stdout().write_all(args::USAGE.as_bytes()).and(std::io::stdout().flush());
        return 0;
    }
    match prepare(args, serve) {
        // Never freed: after a fork, each page that is written costs a fault.
        Ok(run) => linux::run(&ManuallyDrop::new(run), report_file),
        Err(message) => Report::refused(message).announce(report_file),
    }
}

fn prepare(args: Args, serve: Option<Service>) -> Result<Run, String> {
    let source = args.source?;
    let (plan, handoff) = load(&source)?;
    if Arch::HOST != Some(plan.linux.arch) {
        let host = Arch::HOST.map_or("a platform that is not supported", Arch::target);
        return Err(format!("the plan is for {}, and this is {host}", plan.linux.arch.target()));
    }
    let mut launch = Launch::capture(&plan, args.project.as_deref())?;
    for path in source.stored.iter().chain(&args.report) {
        launch.steering.push(std::path::absolute(path).context(|| format!("cannot place {}", Printable(path)))?);
    }
    let command =
        if args.command.is_empty() { plan.policy.command.iter().map(OsString::from).collect() } else { args.command };
    if command.is_empty() {
        return Err("the plan names no command; give one after --".into());
    }
    let env = handoff
        .environment
        .clone()
        .map_or_else(|| environment::build(&plan.policy.env, &handoff, &launch.roots), Ok)?;
    Ok(Run { plan, handoff, launch, command, env, serve })
}

fn load(source: &Source) -> Result<(Plan, Handoff), String> {
    let Some(fd) = source.handed else {
        let path = source.stored.as_ref().ok_or("no plan is given; see porta-exec --help")?;
        return Ok((load_plan(path)?, Handoff::default()));
    };
    let file = linux::sys::adopt(fd).context(|| format!("cannot use descriptor {fd}"))?;
    codec::decode_with_handoff(file).context(|| "cannot use the plan that was handed over")
}

pub fn load_plan(path: &Path) -> Result<Plan, String> {
    let plan = File::open(path).map_err(codec::Error::Io).and_then(codec::decode);
    plan.context(|| format!("cannot use the plan {}", Printable(path)))
}

/// Tells the user. A closed stderr must not change how the run goes.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("porta: {message}\n").as_bytes());
}

/// Says what was being done when an error came.
pub trait Context<T> {
    fn context<S: Display>(self, what: impl FnOnce() -> S) -> Result<T, String>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<S: Display>(self, what: impl FnOnce() -> S) -> Result<T, String> {
        self.map_err(|error| format!("{}: {error}", what()))
    }
}
