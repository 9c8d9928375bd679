//! `porta-exec`: load a plan, apply it, run the command, and say how it ended. It knows no TOML, preset or path list.
#![deny(unsafe_code)]

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("porta runs on Linux and macOS only, and never runs a command unconfined");

mod args;
mod channel;
mod denial;
mod environment;
pub mod handover;
pub mod helper;
mod hold;
mod limits;
#[cfg(target_os = "linux")]
pub mod linux;
#[cfg(target_os = "macos")]
pub mod macos;
pub mod missing_grant;
mod program;
mod proxy;
pub mod refusals;
pub mod report;
mod scratch;
mod state;
mod summary;
#[allow(unsafe_code)]
mod sys;
pub mod violations;

use std::ffi::{CString, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::path::Path;

use porta_layout::Launch;
use porta_plan::wasm::{self, Task};
use porta_plan::{Effect, Handoff, Plan, Printable, Rule, System, codec};

pub use args::USAGE;
use args::{Args, Source};
#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(target_os = "linux")]
pub use linux::brokering;
#[cfg(target_os = "macos")]
use macos as platform;
pub use platform::seal;
use report::{Report, ReportFile};
pub use sys::{set_ignored, warm_heap};

const HEAP_OF_A_PLAN: usize = 48 << 10;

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
pub struct Run {
    pub plan: Plan,
    pub handoff: Handoff,
    pub launch: Launch,
    pub command: Vec<OsString>,
    pub env: Vec<CString>,
    /// Only in `porta-broker`.
    #[cfg(target_os = "linux")]
    serve: Option<brokering::Service>,
}

impl Run {
    /// For the next of porta's binaries. An env file may be readable only once.
    pub fn handoff_onward(&self) -> Handoff {
        Handoff { environment: Some(self.env.clone()), ..self.handoff.clone() }
    }
}

pub fn main() -> u8 {
    #[cfg(target_os = "linux")]
    linux::become_broker_in_a_container();
    main_natively(platform::run)
}

#[cfg(target_os = "linux")]
pub fn main_with_broker(serve: brokering::Serve) -> u8 {
    main_natively(|run, report_file| {
        run.serve = Some(brokering::Service::new(serve));
        linux::run(run, report_file)
    })
}

/// A WASM module goes to `porta-wasm`, which seals itself or comes back with itself as the command.
fn main_natively(launch: impl FnOnce(&mut Run, Option<ReportFile>) -> u8) -> u8 {
    main_with(|run, report_file| {
        if !run.command.first().is_some_and(wasm::is_module) {
            return launch(run, report_file);
        }
        let Err(error) = handover::become_wasm(&run.plan, run.handoff_onward(), std::env::args_os().skip(1));
        Report::refused(error).announce(report_file)
    })
}

/// Reads the command line and the plan.
pub fn main_with(launch: impl FnOnce(&mut Run, Option<ReportFile>) -> u8) -> u8 {
    let args = args::parse(std::env::args_os().skip(1));
    let report_file = match args.report.as_deref().map(ReportFile::create).transpose() {
        Ok(file) => file,
        Err(message) => return Report::refused(message).announce(None),
    };
    if args.help {
        let _ = std::io::stdout().write_all(USAGE.as_bytes()).and(std::io::stdout().flush());
        return 0;
    }
    sys::warm_heap(HEAP_OF_A_PLAN);
    match prepare(args) {
        // Never freed: after a fork, each page that is written costs a fault.
        Ok(run) => launch(&mut ManuallyDrop::new(run), report_file),
        Err(message) => Report::refused(message).announce(report_file),
    }
}

fn prepare(args: Args) -> Result<Run, String> {
    let source = args.source?;
    let (plan, handoff) = load(&source)?;
    if System::HOST != Some(plan.lowering.system()) {
        let host = System::HOST.map_or("a platform that is not supported", System::name);
        return Err(format!("the plan is for {}, and this is {host}", plan.lowering.system().name()));
    }
    let mut launch = Launch::capture(&plan, args.project.as_deref())?;
    for path in source.stored.iter().chain(&args.report) {
        launch.steering.push(std::path::absolute(path).context(|| format!("cannot place {}", Printable(path)))?);
    }
    let readable =
        handoff.readable.iter().map(|path| Rule { path: path.to_path_buf(), effect: Effect::Read, source: None });
    launch.grants.extend(readable);
    launch.steering.extend(handoff.steering.iter().map(|path| path.to_path_buf()));
    let command =
        if args.command.is_empty() { plan.policy.command.iter().map(OsString::from).collect() } else { args.command };
    if command.is_empty() && handoff.task != Task::Serve {
        return Err("the plan names no command; give one after --".into());
    }
    let env = environment::of_command(&plan, &handoff, &launch.roots)?;
    state::make(&plan, &launch)?;
    Ok(Run {
        plan,
        handoff,
        launch,
        command,
        env,
        #[cfg(target_os = "linux")]
        serve: None,
    })
}

fn load(source: &Source) -> Result<(Plan, Handoff), String> {
    let Some(fd) = source.handed else {
        let path = source.stored.as_ref().ok_or("no plan is given; see porta-exec --help")?;
        return Ok((load_plan(path)?, Handoff::default()));
    };
    let file = sys::adopt(fd).context(|| format!("cannot use descriptor {fd}"))?;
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

/// For what the summary will hold anyway. On a terminal, it would land on top of a full-screen program.
pub fn say_while_running(message: impl Display) {
    if !std::io::stderr().is_terminal() {
        say(message);
    }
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
