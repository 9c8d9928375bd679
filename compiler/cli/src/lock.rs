//! `porta.plan`, the text of the plan that is committed beside porta.toml; and the ceilings that a team sets.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::codec;
use porta_policy::diff::{self, Area, Change, Side};
use porta_policy::{Compiled, LOCK_FILE, Problem, Problems, Target, text};

use crate::sources::{self, Purpose};
use crate::{Outcome, output};

const MACHINE_CEILING: &str = "/etc/porta/ceiling.toml";

fn path(compiled: &Compiled) -> PathBuf {
    compiled.roots.project.join(LOCK_FILE)
}

fn read(path: &Path) -> Result<Option<String>, Problem> {
    match porta_layout::read_text(path, codec::MAX_BYTES) {
        Err(_) if path.symlink_metadata().is_err() => Ok(None),
        read => read.map(Some).map_err(|error| Problem::new(format!("cannot read {}: {error}", path.display()))),
    }
}

/// The same for everyone: with nothing pinned, it is for x86_64 and the newest ABI, whatever this host is.
fn text(compiled: &Compiled) -> String {
    let targets = compiled.notes.targets().unwrap_or(&[Target::PORTABLE.system]);
    targets
        .iter()
        .map(|&system| text::lowered(&compiled.policy, Target { system, ..compiled.target }))
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn write(compiled: &Compiled) -> Outcome {
    let path = path(compiled);
    let written = output::replace_file(&path, text::parse::FIRST_WORD.as_bytes(), text(compiled).as_bytes());
    written.map_err(|error| Problem::new(format!("cannot write {}: {error}", path.display())))?;
    Ok(0)
}

pub fn check(compiled: &Compiled) -> Outcome {
    let (Some(committed), fresh) = (read(&path(compiled))?, text(compiled)) else {
        porta_exec::say(format_args!("there is no {LOCK_FILE}; run `porta compile --lock`"));
        return Ok(1);
    };
    // Git may have checked it out with other line endings.
    let committed = committed.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if committed == fresh {
        return Ok(0);
    }
    let diff =
        similar::TextDiff::from_lines(&committed, &fresh).unified_diff().header(LOCK_FILE, "compiled now").to_string();
    output::print(&diff.lines().map(|line| format!("{}\n", porta_plan::Printable(line))).collect::<String>())?;
    porta_exec::say(format_args!("{LOCK_FILE} is stale; run `porta compile --lock`"));
    Ok(1)
}

/// Refuses a policy that allows more than the committed one, if there is one.
pub fn hold_to_lock(compiled: &Compiled) -> Result<(), Problems> {
    let Some(text) = read(&path(compiled))? else { return Ok(()) };
    let gains = diff::gains(&[&text::parse::side(LOCK_FILE, &text)?.policy], &compiled.policy, &compiled.roots);
    refuse(compiled, &gains, LOCK_FILE, "review the change, then run `porta compile --lock`")
}

pub fn hold_to_ceilings(compiled: &Compiled, matches: &ArgMatches) -> Result<(), Problems> {
    let machine = fs::metadata(MACHINE_CEILING).ok();
    if machine.as_ref().is_some_and(|found| found.uid() != 0 || found.mode() & 0o022 != 0) {
        return Err(Problem::new(format!("{MACHINE_CEILING} can be changed by others than root"))
            .help("make it root's alone")
            .into());
    }
    let asked = matches.try_get_one::<PathBuf>("within").ok().flatten().map(PathBuf::as_path);
    for file in machine.map(|_| Path::new(MACHINE_CEILING)).into_iter().chain(asked) {
        let ceiling = sources::compile_file(file, Purpose::Portable)?;
        let mut gains = diff::gains(&[&ceiling.policy], &compiled.policy, &compiled.roots);
        // A ceiling bounds what a command can do, and not which command it is.
        gains.retain(|gain| gain.area != Area::Command);
        refuse(compiled, &gains, &file.display().to_string(), "narrow the policy, or ask whoever set the ceiling")?;
    }
    Ok(())
}

fn refuse(compiled: &Compiled, gains: &[Change], bound: &str, help: &str) -> Result<(), Problems> {
    let mut problems = Problems::default();
    problems.extend(gains.iter().map(|gain| {
        let problem = Problem::new(format!("this goes beyond {bound}: the command could {}", gain.ability)).help(help);
        let lifted = gain.refused_by.iter().map(porta_policy::Subject::lifted);
        let subject = lifted.chain(gain.given_by.clone()).find(|subject| compiled.notes.origins.contains_key(subject));
        subject.iter().fold(problem, |problem, subject| compiled.notes.locate(problem, subject))
    }));
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// A porta.toml, a binary plan or a porta.plan, told apart by how it starts.
pub fn side_of(
    name: &str,
    bytes: &[u8],
    compile: impl FnOnce() -> Result<Compiled, Problems>,
) -> Result<Side, Problems> {
    if bytes.starts_with(codec::MAGIC) {
        let plan =
            codec::decode(bytes).map_err(|error| Problem::new(format!("cannot use the plan {name}: {error}")))?;
        return Ok(Side::of_plan(plan));
    }
    match str::from_utf8(bytes)
        .ok()
        .filter(|text| text.trim_start_matches('\u{feff}').starts_with(text::parse::FIRST_WORD))
    {
        Some(text) => Ok(text::parse::side(name, text)?),
        None => compile().map(Side::of_compiled),
    }
}
