//! `porta compile` and `porta show`.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::{Plan, codec};
use porta_policy::{Compiled, Problem, Problems, Subject, text};

use crate::sources::{self, Purpose};
use crate::{Outcome, output};

pub fn compile(matches: &ArgMatches) -> Outcome {
    let file = matches.get_one::<PathBuf>("file").cloned().or_else(sources::default_file);
    let compiled = sources::compile(file.as_deref(), matches, Purpose::Later)?;
    for absent in &compiled.notes.absent {
        let warning = absent.clone().warning().help("the plan will refuse to run until it does");
        output::complain(&warning.render(output::has_color()));
    }
    let Some(path) = matches.get_one::<PathBuf>("output") else { return print(&compiled.plan, matches) };
    refuse_literal_secrets(&compiled)?;
    let bytes = codec::encode(&compiled.plan).map_err(io::Error::other);
    let written = bytes.and_then(|bytes| replace(path, &bytes));
    written.map_err(|error| Problem::new(format!("cannot write {}: {error}", path.display())))?;
    if matches.contains_id("format") { print(&compiled.plan, matches) } else { Ok(0) }
}

pub fn show(matches: &ArgMatches) -> Outcome {
    let path = matches.get_one::<PathBuf>("plan").cloned().unwrap_or_default();
    print(&porta_exec::load_plan(&path).map_err(Problem::new)?, matches)
}

fn print(plan: &Plan, matches: &ArgMatches) -> Outcome {
    match matches.get_one::<String>("format").map(String::as_str) {
        Some("json") => output::print_json(serde_json::to_string_pretty(plan)),
        _ => output::print(&text::plan(plan)),
    }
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

/// By rename, so that a launch never reads half a plan, and a symlink that a run left here is not followed.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if ["/dev/stdout", "/dev/null", "/dev/fd"].iter().any(|stream| path.starts_with(stream)) {
        return fs::write(path, bytes);
    }
    if path.is_file() {
        let mut start = Vec::new();
        File::open(path)?.take(codec::MAGIC.len() as u64).read_to_end(&mut start)?;
        if !codec::MAGIC.starts_with(&start) {
            return Err(io::Error::other("it exists and is not a plan; remove it first"));
        }
    }
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(directory)?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}
