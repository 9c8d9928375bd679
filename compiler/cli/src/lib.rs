//! `porta`: arguments, host probing and printing.
#![forbid(unsafe_code)]

mod arguments;
mod can;
mod check;
mod command_line;
mod compile;
mod diff;
mod explain;
mod host;
mod init;
mod learn;
mod lock;
mod manual;
mod output;
mod presets;
mod revision;
mod run;
mod schema;
mod setup;
mod sources;
mod trust;
mod wasm;

use std::path::PathBuf;

use clap::ArgMatches;
use porta_exec::report::{Report, ReportFile};
use porta_plan::{Printable, REFUSED};
use porta_policy::Problems;

const HEAP_OF_A_COMPILE: usize = 96 << 10;

/// An exit code, or why nothing was done.
type Outcome = Result<u8, Problems>;

pub fn main() -> u8 {
    let matches = match arguments::parse() {
        Ok(matches) => matches,
        Err(error) if !error.use_stderr() => return output::print(&error.render().to_string()).unwrap_or(REFUSED),
        Err(error) => {
            let message = error.render().to_string();
            message.lines().for_each(|line| output::complain(&format!("{}\n", Printable(line))));
            return refuse(command_line::report_path(), message.lines().next().unwrap_or_default().to_owned());
        }
    };
    let Some((name, matches)) = matches.subcommand() else { return REFUSED };
    let report =
        matches.try_get_one::<PathBuf>("report").ok().flatten().and_then(|path| std::path::absolute(path).ok());
    porta_exec::warm_heap(HEAP_OF_A_COMPILE);
    dispatch(name, matches).unwrap_or_else(|problems| {
        output::complain(&problems.render(output::has_color()));
        refuse(report, problems.to_string())
    })
}

fn dispatch(name: &str, matches: &ArgMatches) -> Outcome {
    match name {
        "run" => run::run(matches),
        "up" => run::up(matches),
        "compile" => compile::compile(matches),
        "show" => compile::show(matches),
        "explain" => explain::explain(matches),
        "can" => can::can(matches),
        "diff" => diff::diff(matches),
        "serve" => wasm::serve(matches),
        "validate" => wasm::validate(matches),
        "inspect" | "build" => wasm::without_plan(name, matches),
        "trust" => trust::trust(matches),
        "presets" => presets::presets(matches),
        "completions" => manual::completions(matches),
        "manual" => manual::manual(matches),
        "schema" => schema::schema(),
        "learn" => learn::learn(matches),
        "setup" => setup::setup(matches),
        "check" => check::check(matches),
        _ => init::init(matches),
    }
}

fn refuse(report: Option<PathBuf>, error: String) -> u8 {
    match report.map(|path| ReportFile::create(&path)) {
        Some(Ok(file)) => file.write(&Report::refused(error)),
        Some(Err(error)) => porta_exec::say(error),
        None => {}
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == "diff") { diff::TROUBLE } else { REFUSED }
}
