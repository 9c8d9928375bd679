//! `porta serve`, `validate`, `inspect` and `build`, which `porta-wasm` carries out.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use clap::ArgMatches;
use porta_exec::handover;
use porta_plan::Limit;
use porta_plan::wasm::{self, Budget, Task};
use porta_policy::source::Kind;
use porta_policy::{Compiled, Problem, Problems, Subject, WasmSubject};

use crate::sources::{self, Input, Purpose};
use crate::{Outcome, command_line, run};

pub fn serve(matches: &ArgMatches) -> Outcome {
    let words = command_line::command(matches)?;
    let named = command_line::bare_words(matches).pop().map(PathBuf::from);
    let compiled = sources::compile_checked(&Input::served(named), matches, Purpose::Now)?;
    let has_module = !compiled.policy.command.is_empty();
    let has_commands = compiled.policy.wasm.as_ref().is_some_and(|wasm| !wasm.commands.is_empty());
    if !has_module && !words.is_empty() && command_line::bare_words(matches).is_empty() {
        return Err(Problem::new("there is no module to pass arguments to").help("porta serve MODULE.wasm").into());
    }
    refuse_flags(&compiled, "this does not apply to this server", |subject| match subject {
        Subject::Wasm(WasmSubject::Restart) => true,
        Subject::Wasm(WasmSubject::Entry | WasmSubject::Budget(Budget::StepLimit | Budget::MaxMemory)) => !has_module,
        Subject::Wasm(WasmSubject::Budget(Budget::CommandTimeout)) => !has_commands,
        // The guest's process outlives its calls.
        Subject::Limit(Limit::MaxCpu) => has_module,
        _ => false,
    })?;
    let command = compiled.policy.command.iter().map(OsString::from).chain(command_line::after_dashes(matches));
    let command = command.collect();
    run::launch(compiled, command, Task::Serve, None)
}

pub fn validate(matches: &ArgMatches) -> Outcome {
    let module = module(matches)?;
    let compiled = sources::compile(&Input::of_command(&[module.clone().into()]), matches, Purpose::Now)?;
    run::launch(compiled, vec![module.into()], Task::Validate, None)
}

pub fn without_plan(name: &str, matches: &ArgMatches) -> Outcome {
    let module = module(matches)?;
    let error = handover::sibling("porta-wasm")
        .map_or_else(|error| error, |path| Command::new(path).arg(name).arg(module).exec());
    Err(Problem::new(format!("cannot start porta-wasm, which must lie beside porta: {error}")).into())
}

fn module(matches: &ArgMatches) -> Result<PathBuf, Problem> {
    let module = matches.get_one::<PathBuf>("module").filter(|module| wasm::is_module(module));
    module.cloned().ok_or_else(|| Problem::new("a module's name ends in .wasm"))
}

pub fn refuse_flags_of_serve(compiled: &Compiled) -> Result<(), Problems> {
    refuse_flags(compiled, "this applies to `porta serve` alone", |subject| match subject {
        Subject::Wasm(WasmSubject::Budget(budget)) => !matches!(budget, Budget::StepLimit | Budget::MaxMemory),
        subject => matches!(subject, Subject::Wasm(WasmSubject::Command(_) | WasmSubject::Guards)),
    })
}

/// A porta.toml may hold the rules of both `up` and `serve`.
fn refuse_flags(compiled: &Compiled, message: &str, is_unfit: impl Fn(&Subject) -> bool) -> Result<(), Problems> {
    let unfit =
        compiled.notes.origins.iter().filter(|(subject, origin)| is_unfit(subject) && origin.kind() == Kind::Flag);
    let mut problems = Problems::default();
    problems.extend(unfit.map(|(_, origin)| Problem::new(message).at(origin).help("leave it out")));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
