//! `porta compile` and `porta show`.

use std::io;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use clap::ArgMatches;
use porta_plan::{Lowering, Plan, codec, macos};
use porta_policy::{Compiled, Problem, Problems, Subject, text};

use crate::sources::{self, Input, Purpose};
use crate::{Outcome, host, lock, output};

pub fn compile(matches: &ArgMatches) -> Outcome {
    let input = Input::of_file(matches.get_one::<PathBuf>("file").cloned().or_else(sources::default_file));
    let is_lock = matches.get_flag("lock") || matches.get_flag("check");
    let compiled = if matches.contains_id("output") {
        sources::compile_checked(&input, matches, Purpose::Later)?
    } else {
        let compiled = sources::compile(&input, matches, if is_lock { Purpose::Portable } else { Purpose::Later })?;
        lock::hold_to_ceilings(&compiled, matches).map(|()| compiled)?
    };
    let absent = compiled
        .notes
        .absent
        .iter()
        .map(|absent| absent.clone().warning().help("the plan will refuse to run until it does"));
    output::warn(absent.chain(porta_policy::warnings(&compiled)));
    if is_lock {
        refuse_literal_secrets(&compiled)?;
        return if matches.get_flag("lock") { lock::write(&compiled) } else { lock::check(&compiled) };
    }
    // Never freed: the process is about to end.
    let compiled = ManuallyDrop::new(compiled);
    let print = || print(matches, || text::lowered(&compiled.policy, compiled.target), || compiled.plan());
    let Some(path) = matches.get_one::<PathBuf>("output") else { return print() };
    refuse_literal_secrets(&compiled)?;
    let bytes = codec::encode(&compiled.plan()).map_err(io::Error::other);
    let written = bytes.and_then(|bytes| output::replace_file(path, codec::MAGIC, &bytes));
    written.map_err(|error| Problem::new(format!("cannot write {}: {error}", path.display())))?;
    if matches.contains_id("format") { print() } else { Ok(0) }
}

pub fn show(matches: &ArgMatches) -> Outcome {
    let path = matches.get_one::<PathBuf>("plan").cloned().unwrap_or_default();
    let plan = porta_exec::load_plan(&path).map_err(Problem::new)?;
    print(matches, || text::plan(&plan), || plan.clone())
}

fn print(matches: &ArgMatches, text: impl Fn() -> String, plan: impl Fn() -> Plan) -> Outcome {
    match matches.get_one::<String>("format").map(String::as_str) {
        Some("json") => output::print_json(serde_json::to_string_pretty(&plan())),
        Some("sbpl") => output::print(&sbpl(&plan())?),
        _ => output::print(&text()),
    }
}

/// What `sandbox-exec -f` takes. A launch adds its own TMPDIR, its terminal and the proxy's port.
fn sbpl(plan: &Plan) -> Result<String, Problem> {
    let Lowering::Macos(lowered) = &plan.lowering else {
        return Err(Problem::new("only a plan for macOS has a profile").help("add --target macos"));
    };
    let (rules, _) = host::rules_of(plan)?;
    macos::profile(lowered, &plan.policy, &rules, &macos::OfRun::default())
        .map_err(|error| Problem::new(error.to_string()))
}

fn refuse_literal_secrets(compiled: &Compiled) -> Result<(), Problems> {
    let mut problems = Problems::default();
    problems.extend(compiled.notes.literal_secrets.keys().map(|name| {
        let help =
            format!("take it from the environment at launch: `{name} = {{ from-env = true }}`, or `--secret {name}`");
        let problem = Problem::new("a stored plan never holds a secret's value").help(help);
        compiled.notes.locate(problem, &Subject::Variable(name.clone()))
    }));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
