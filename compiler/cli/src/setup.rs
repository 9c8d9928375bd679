//! `porta setup`: lets porta make user namespaces where AppArmor restricts them, as Ubuntu does from 23.10.
//!
//! A profile names a path, and grants whatever lies there. So it is for a copy that only root can replace.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use clap::ArgMatches;
use nix::sys::stat::{Mode, umask};
use porta_layout::BINARIES;
use porta_policy::Problem;

use crate::{Outcome, output};

const DIRECTORY: &str = "/usr/local/bin";
const PROFILE: &str = "/etc/apparmor.d/porta";
const PARSER: &str = "/sbin/apparmor_parser";
const MARK: &str = "# Written by `porta setup`; `porta setup --undo` removes it.";

enum Step {
    Install { from: PathBuf, to: PathBuf },
    WriteProfile,
    Parser(&'static str),
    Remove(PathBuf),
}

pub fn setup(matches: &ArgMatches) -> Outcome {
    let is_dry = matches.get_flag("dry-run");
    let has_ours = fs::read_to_string(PROFILE).ok().map(|profile| profile.starts_with(MARK));
    if has_ours == Some(false) {
        return Err(Problem::new(format!("{PROFILE} was not written by porta setup"))
            .help("move it away first")
            .into());
    }
    let steps = match matches.get_flag("undo") {
        true if has_ours.is_none() => return output::print("There is nothing to undo.\n"),
        true => undoing(),
        false => installing(is_dry)?,
    };
    if !is_dry && !nix::unistd::geteuid().is_root() {
        return Err(Problem::new("this changes system files")
            .help("read `porta setup --dry-run`, then run it with sudo")
            .into());
    }
    // Every user must be able to run the copy, whatever root's umask.
    umask(Mode::empty());
    for step in steps {
        output::print(&format!("{}{}\n", if is_dry { "would " } else { "" }, step.describe()))?;
        if !is_dry {
            step.take().map_err(|error| Problem::new(format!("that failed: {error}")))?;
        }
    }
    Ok(0)
}

fn installing(is_dry: bool) -> Result<Vec<Step>, Problem> {
    if !is_dry && porta_layout::is_in_container() {
        return Err(Problem::new("a container cannot load AppArmor profiles")
            .help("porta needs none: its broker stands in for namespaces"));
    }
    if !is_dry && !Path::new(PARSER).exists() {
        return Err(Problem::new("this host has no AppArmor").help("`porta check` says what it lacks, if anything"));
    }
    let is_roots = |path: &&Path| path.metadata().is_ok_and(|found| found.uid() == 0 && found.mode() & 0o022 == 0);
    if let Some(open) = Path::new(DIRECTORY).ancestors().find(|path| !is_roots(path)).filter(|_| !is_dry) {
        let help = "the profile would grant namespaces to whatever is put there; make it root's alone";
        return Err(Problem::new(format!("{} can be written by others than root", open.display())).help(help));
    }
    let own = std::env::current_exe().map_err(|error| Problem::new(format!("cannot find porta: {error}")))?;
    let copies =
        BINARIES.map(|name| Step::Install { from: own.with_file_name(name), to: Path::new(DIRECTORY).join(name) });
    Ok(copies.into_iter().chain([Step::WriteProfile, Step::Parser("--replace")]).collect())
}

fn undoing() -> Vec<Step> {
    let files = BINARIES.map(|name| Path::new(DIRECTORY).join(name)).into_iter().chain([PROFILE.into()]);
    [Step::Parser("--remove")].into_iter().chain(files.filter(|file| file.exists()).map(Step::Remove)).collect()
}

/// `porta` makes namespaces only for `porta check`; the other two make them for runs.
fn profile() -> String {
    format!(
        "{MARK}\nabi <abi/4.0>,\n\nprofile porta {DIRECTORY}/porta{{,-exec,-broker}} flags=(unconfined) {{\n  userns,\n}}\n"
    )
}

impl Step {
    fn describe(&self) -> String {
        match self {
            Self::Install { from, to } => {
                format!("copy {} to {}, owned by root", porta_plan::Printable(from), to.display())
            }
            Self::WriteProfile => format!("write {PROFILE}:\n\n{}", profile()),
            Self::Parser(action) => format!("run {PARSER} {action} {PROFILE}"),
            Self::Remove(file) => format!("remove {}", file.display()),
        }
    }

    fn take(&self) -> io::Result<()> {
        match self {
            Self::Install { from, to } => output::write_by_rename(to, &fs::read(from)?, 0o755),
            Self::WriteProfile => output::write_by_rename(PROFILE.as_ref(), profile().as_bytes(), 0o644),
            // A profile that is not loaded need not be unloaded.
            Self::Parser(action) => match Command::new(PARSER).args([action, PROFILE]).status()? {
                status if status.success() || *action == "--remove" => Ok(()),
                status => Err(io::Error::other(status.to_string())),
            },
            Self::Remove(file) => fs::remove_file(file),
        }
    }
}
