//! `porta run` and `porta up`: compile in memory, then become `porta-exec`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::ArgMatches;
use nix::sys::signal::{SigSet, Signal};
use porta_exec::handover;
use porta_plan::wasm::{Task, is_module};
use porta_plan::{Handoff, Plan};
use porta_policy::{Compiled, Problem};

use crate::sources::{self, Input, Purpose};
use crate::{Outcome, command_line, wasm};

pub fn run(matches: &ArgMatches) -> Outcome {
    let command = command_line::command(matches)?;
    if command.is_empty() {
        return Err(Problem::new("there is no command to run").help("porta run -v . -- COMMAND").into());
    }
    start(sources::compile_checked(&Input::of_command(&command), matches, Purpose::Now)?, command, matches)
}

pub fn up(matches: &ArgMatches) -> Outcome {
    if let Some(word) = command_line::bare_words(matches).first() {
        return Err(command_line::unexpected(word).into());
    }
    let file = sources::default_file().unwrap_or_else(|| "porta.toml".into());
    let compiled = sources::compile_checked(&Input::of_file(Some(file.clone())), matches, Purpose::Now)?;
    let command: Vec<_> = compiled.policy.command.iter().map(OsString::from).collect();
    if command.is_empty() {
        let problem = Problem::new(format!("{} names no command", file.display()));
        return Err(problem.help("add `command = \"PROGRAM\"` under [runtime]").into());
    }
    start(compiled, [command, command_line::after_dashes(matches)].concat(), matches)
}

/// The first writable mount, unless the caller is inside a mount already.
pub fn working_directory(compiled: &Compiled, current: &Path) -> PathBuf {
    let mounts = &compiled.notes.mounts;
    let first = mounts.iter().find(|(path, writable)| *writable && path.is_dir());
    let first = first.filter(|_| !mounts.iter().any(|(path, _)| current.starts_with(path)));
    first.map_or(current, |(path, _)| path).to_owned()
}

fn start(compiled: Compiled, command: Vec<OsString>, matches: &ArgMatches) -> Outcome {
    wasm::refuse_flags_of_serve(&compiled)?;
    launch(compiled, command, Task::Run, matches.get_one::<PathBuf>("report").map(PathBuf::as_path))
}

pub fn launch(compiled: Compiled, command: Vec<OsString>, task: Task, report: Option<&Path>) -> Outcome {
    let lost = |error| Problem::new(format!("cannot find or enter the working directory: {error}"));
    let (plan, handoff, directory, arguments) = prepare(compiled, command, report).map_err(lost)?;
    std::env::set_current_dir(directory).map_err(lost)?;
    let (handoff, arguments) = (Handoff { task, ..handoff }, arguments.into_iter());
    if plan.policy.wasm.is_some() {
        let Err(error) = handover::become_wasm(&plan, handoff, arguments);
        return Err(Problem::new(error).into());
    }
    let shim = handover::shim_for(&plan);
    let Err(error) = handover::exec(shim, &plan, &handoff, arguments);
    Err(Problem::new(format!("cannot start {shim}, which must lie beside porta: {error}")).into())
}

/// For `porta learn`, which has more to do afterwards.
pub fn run_to_end(compiled: Compiled, command: Vec<OsString>, report: &Path) -> io::Result<()> {
    let (plan, handoff, directory, arguments) = prepare(compiled, command, Some(report))?;
    let (_file, to_plan) = handover::plan_file(&plan, &handoff)?;
    let mut shim =
        Command::new(handover::sibling("porta-exec")?).args(to_plan).args(arguments).current_dir(directory).spawn()?;
    // Ctrl-C ends the command, and what it was refused until then still counts.
    SigSet::from(Signal::SIGINT).thread_block()?;
    shim.wait().map(drop)
}

/// Also the directory to start in, and `porta-exec`'s arguments.
fn prepare(
    compiled: Compiled,
    mut command: Vec<OsString>,
    report: Option<&Path>,
) -> io::Result<(Plan, Handoff, PathBuf, Vec<OsString>)> {
    let current = std::env::current_dir()?;
    let directory = working_directory(&compiled, &current);
    // `./script` was typed where the caller is.
    if let Some(program) = command.first_mut().filter(|_| directory != current)
        && (is_module(&program) || (program.as_encoded_bytes().contains(&b'/') && Path::new(&program).exists()))
    {
        *program = current.join(&program).into();
    }
    let report = report.map(|path| ["--report".into(), current.join(path).into()]);
    let arguments = report.into_iter().flatten().chain(["--".into()]).chain(command).collect();
    let (plan, secrets, command_line) = (compiled.plan(), compiled.notes.literal_secrets, Some(command_line::split()));
    Ok((plan, Handoff { secrets, command_line, ..Handoff::default() }, directory, arguments))
}
