//! `porta-wasm`, which runs on both sides of the sandbox.
//!
//! Outside, it checks a module's imports, keeps compiled code and speaks MCP. For all that compiles or runs a guest, or
//! makes a request, it has `porta-exec` start another copy of it inside. Only a sealed guest that needs no
//! supervisor runs in the first copy.
#![deny(unsafe_code)]

mod cache;
mod capabilities;
mod describe;
mod fetch;
mod guest;
mod job;
mod module;
mod sandbox;
mod serve;
mod worker;

use std::ffi::OsString;
use std::path::Path;

use porta_exec::report::Report;
use porta_exec::{Run, say};
use porta_plan::REFUSED;
use porta_plan::wasm::{Task, Wasm, is_module};

use job::Job;
use module::Module;
use sandbox::Sandbox;

/// An exit code, or why nothing ran.
type Outcome = Result<u8, String>;

pub fn main() -> u8 {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let outcome = match (words.first().and_then(|word| word.to_str()), words.get(1..).unwrap_or_default()) {
        (Some("inspect"), [module]) => describe::inspect(module.as_ref()),
        (Some("build"), [module]) => describe::build(module.as_ref()),
        (Some(sandbox::COMPILE), [job]) => Job::decode(job).and_then(|job| guest::compile(&job)),
        (Some(sandbox::RUN), [job, arguments @ ..]) => {
            Job::decode(job).and_then(|job| guest::run(job, arguments, sandbox::guests_variables()))
        }
        (Some(sandbox::ANSWER), [job, arguments @ ..]) => {
            Job::decode(job).and_then(|job| guest::answer(job, arguments, sandbox::guests_variables()))
        }
        (Some(sandbox::FETCH), credentials) => fetch::serve(credentials),
        _ => {
            return porta_exec::main_with(|run, report| {
                with_plan(run, report.is_some()).unwrap_or_else(|error| Report::refused(error).announce(report))
            });
        }
    };
    outcome.unwrap_or_else(|error| {
        say(error);
        REFUSED
    })
}

fn with_plan(run: &Run, has_report: bool) -> Outcome {
    let unfit = "the plan is for native programs; compile one with the module, or with --profile";
    let rules: &Wasm = run.plan.policy.wasm.as_ref().ok_or(unfit)?;
    let sandbox = Sandbox::new(run)?;
    let Some((program, arguments)) = run.command.split_first() else { return serve::serve(sandbox, rules, None) };
    if !is_module(program) {
        return Err("the command is no .wasm file".into());
    }
    let module = Module::read(Path::new(program))?;
    if run.handoff.task == Task::Validate {
        return describe::validate(&module, rules);
    }
    module.check(rules)?;
    let mut job = Job::new(&module, rules, &sandbox, run.handoff.task == Task::Serve)?;
    job.compiled = cache::compiled(&module, &job, &sandbox)?;
    // If no environment was handed over, this process may hold the caller's variables.
    if let (Some(variables), Some(code)) = (&run.handoff.environment, &job.compiled)
        && porta_exec::handover::needs_no_supervisor(&run.plan, &run.handoff)
        && !has_report
    {
        drop(module);
        porta_exec::seal::before_loading(run, code)?;
        return guest::run(job, arguments, variables.iter().filter_map(|one| sandbox::name_and_value(one)).collect());
    }
    if job.is_served {
        serve::serve(sandbox, rules, Some((job, arguments)))
    } else {
        sandbox.become_guest(&job, arguments)
    }
}
