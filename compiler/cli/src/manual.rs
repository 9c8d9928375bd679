//! `porta completions` and `porta manual`, both made from the definition of the command line.

use std::path::PathBuf;

use clap::{ArgMatches, Command};
use clap_complete::Shell;
use porta_policy::Problem;

use crate::{Outcome, arguments, output};

pub fn completions(matches: &ArgMatches) -> Outcome {
    let (shell, mut script) = (matches.get_one("shell").copied().unwrap_or(Shell::Bash), Vec::new());
    clap_complete::generate(shell, &mut arguments::whole(), "porta", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

pub fn manual(matches: &ArgMatches) -> Outcome {
    let directory = matches.get_one::<PathBuf>("directory").cloned().unwrap_or_default();
    // It has no clap of its own, to stay small.
    let (about, usage) = porta_exec::USAGE.split_once("\n\n").unwrap_or_default();
    let shim = Command::new("porta-exec").about(about).long_about(usage).disable_help_flag(true);
    let write = |command| clap_mangen::generate_to(command, &directory);
    let written =
        std::fs::create_dir_all(&directory).and_then(|()| write(arguments::whole())).and_then(|()| write(shim));
    written.map_err(|error| Problem::new(format!("cannot write to {}: {error}", directory.display())))?;
    Ok(0)
}
