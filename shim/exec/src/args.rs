//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use porta_plan::Printable;

pub const USAGE: &str = "\
Apply a plan, and run a command under it

Usage: porta-exec [--report FILE] [--project DIR] PLAN [-- COMMAND [ARGUMENT]...]

  --report FILE  Write how the run ended, as JSON
  --project DIR  Stand DIR in for the directory that the plan was compiled in

`porta compile -o PLAN` makes a plan, and `porta show PLAN` prints one.

Examples:
  porta-exec plan.bin -- make
";

pub struct Source {
    pub stored: Option<PathBuf>,
    /// From `porta run` or `porta-exec`, by descriptor. It is read in place of the stored plan.
    pub handed: Option<i32>,
}

pub struct Args {
    /// An error here is still written to the report.
    pub source: Result<Source, String>,
    pub report: Option<PathBuf>,
    pub project: Option<PathBuf>,
    pub command: Vec<OsString>,
    pub help: bool,
}

pub fn parse(mut words: impl Iterator<Item = OsString>) -> Args {
    let (mut stored, mut handed) = (None, None);
    let (mut report, mut project, mut help, mut fault) = (None, None, false, None);
    while let Some(word) = words.next().filter(|word| word != "--") {
        let text = word.to_str().unwrap_or_default();
        let (flag, attached) = text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value.into())));
        let mut value = || {
            let value = attached.clone().or_else(|| words.next());
            fault = fault.take().or(value.is_none().then(|| format!("{flag} needs a value")));
            value
        };
        match flag {
            "-h" | "--help" => help = true,
            "--report" => report = value().map(PathBuf::from),
            "--project" => project = value().map(PathBuf::from),
            "--plan-fd" => handed = handed.or(value().and_then(|fd| fd.to_str()?.parse().ok())),
            _ if flag.starts_with('-') => fault = fault.or(Some(format!("unknown flag {}", Printable(flag)))),
            _ if stored.is_some() => fault = fault.or(Some("the command goes after --".into())),
            _ => stored = Some(word.clone().into()),
        }
    }
    let source = fault.map_or(Ok(Source { stored, handed }), Err);
    let source = source.map_err(|fault| format!("{fault}; see porta-exec --help"));
    Args { source, report, project, command: words.collect(), help }
}
