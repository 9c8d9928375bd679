//! A porta.toml comes with a repository, so it is obeyed unasked only while it keeps to its own directory.
//!
//! The store holds, for each approved file, the text of the policy that was approved. A policy is approved as long as
//! it reaches no further than that one.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::{Effect, FileRule, Policy, Printable, Quoted, STATE, codec};
use porta_policy::diff::{self, Area};
use porta_policy::{Compiled, Problem, Problems, text};

use crate::sources::{self, Hardened, Purpose};
use crate::{Outcome, output};

struct Record {
    path: PathBuf,
    /// Names the policy file, since the record's own name is only a checksum of that.
    first_line: String,
}

impl Record {
    fn of(compiled: &Compiled, file: &Path) -> Self {
        let file = compiled.roots.project.join(file.file_name().unwrap_or_default());
        let name = format!("{:08x}", codec::checksum(file.as_os_str().as_encoded_bytes()));
        Self {
            path: compiled.roots.home.join(STATE).join("trust").join(name),
            first_line: format!("porta-trust 1 {}\n", Quoted(&file)),
        }
    }

    /// One that is damaged, or is another file's, approves nothing.
    fn approved(&self) -> Option<(Policy, Option<u8>)> {
        let text = porta_layout::read_text(&self.path, codec::MAX_BYTES).ok()?;
        text::parse::side("the trust store", text.strip_prefix(&self.first_line)?)
            .ok()
            .map(|side| (side.policy, side.landlock_abi))
    }

    fn approve(&self, compiled: &Compiled) -> Result<(), Problem> {
        let text = self.first_line.clone() + &text::head_and_policy(&compiled.policy, compiled.target);
        let made =
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(self.path.parent().unwrap_or(&self.path));
        let written = made.and_then(|()| output::replace_file(&self.path, b"", text.as_bytes()));
        written.map_err(|error| Problem::new(format!("cannot write {}: {error}", self.path.display())))
    }
}

fn abilities(plain: &Policy, approved: Option<&Policy>, compiled: &Compiled) -> Vec<String> {
    let olds: Vec<_> = [plain].into_iter().chain(approved).collect();
    let gains = diff::gains(&olds, &compiled.policy, &compiled.roots).into_iter();
    gains.filter(|gain| gain.area != Area::Command).map(|gain| gain.ability).collect()
}

/// What `compiled` asks for beyond its own directory, and beyond `approved`.
fn reaches(compiled: &Compiled, approved: Option<&(Policy, Option<u8>)>) -> Result<Vec<String>, Problems> {
    let plain = sources::compile_plain(&compiled.roots.project)?;
    let (approved, approved_abi) = approved.map(|(policy, abi)| (policy, *abi)).unzip();
    let mut reaches = abilities(&plain.policy, approved, compiled);
    // These gain nothing while reads are open, but are still the file reaching out.
    let is_grant = |rule: &&FileRule| matches!(rule.effect, Effect::Write | Effect::ReadOnly | Effect::Read);
    let grants = approved.iter().flat_map(|policy| &policy.files).filter(is_grant);
    let grants: HashSet<_> = grants.map(|rule| compiled.roots.bind(&rule.place)).collect();
    let outside = compiled.policy.files.iter().filter(|rule| {
        matches!(rule.effect, Effect::ReadOnly | Effect::Read)
            && !rule.place.is_in_project()
            && !compiled.roots.bind(&rule.place).ancestors().any(|outer| grants.contains(outer))
    });
    let said: HashSet<_> = reaches.iter().cloned().collect();
    reaches
        .extend(outside.map(|rule| format!("read {}", diff::shown(&rule.place))).filter(|read| !said.contains(read)));
    let (abi, hosts) = (compiled.target.landlock_abi, plain.target.landlock_abi);
    if abi < hosts && approved_abi.flatten().is_none_or(|approved| abi < approved) {
        reaches.push(format!("do what this host's Landlock ABI {hosts} stops and ABI {abi} does not"));
    }
    Ok(reaches)
}

/// For a file that the user has just had porta write.
pub fn approve(file: &Path) -> Result<(), Problems> {
    let compiled = sources::compile_file(file, Purpose::Later)?;
    if !reaches(&compiled, None)?.is_empty() {
        Record::of(&compiled, file).approve(&compiled)?;
    }
    Ok(())
}

fn listed(file: &Path, reaches: &[String]) -> String {
    format!(
        "{} lets the command:\n{}",
        Printable(file),
        reaches.iter().map(|ability| format!("  {ability}\n")).collect::<String>()
    )
}

/// `compiled` is the file alone: flags are the user's own word.
pub fn require(
    compiled: &Compiled,
    hardened: Option<&Hardened>,
    file: &Path,
    matches: &ArgMatches,
) -> Result<(), Problems> {
    let record = Record::of(compiled, file);
    if matches.get_flag("trust") {
        return Ok(());
    }
    let approved = record.approved();
    let mut reaches = reaches(compiled, approved.as_ref())?;
    // What is harmless beside the default may undo what the user asked for.
    if let Some(Hardened { plain, with_file }) = hardened.filter(|_| reaches.is_empty()) {
        reaches = abilities(&plain.policy, approved.as_ref().map(|(policy, _)| policy), with_file);
    }
    if reaches.is_empty() {
        return Ok(());
    }
    output::complain(&listed(file, &reaches));
    if io::stdin().is_terminal() && io::stderr().is_terminal() {
        output::complain("Trust it? [y/N] ");
        let mut answer = String::new();
        if io::stdin().read_line(&mut answer).is_ok() && matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
            return Ok(record.approve(compiled)?);
        }
    }
    Err(Problem::new(format!("{} reaches beyond its directory, and is not trusted", file.display()))
        .help("approve it with `porta trust`, or for this once with --trust")
        .into())
}

pub fn trust(matches: &ArgMatches) -> Outcome {
    let file = matches
        .get_one::<PathBuf>("file")
        .cloned()
        .or_else(sources::default_file)
        .unwrap_or_else(|| "porta.toml".into());
    let compiled = sources::compile_file(&file, Purpose::Later)?;
    let record = Record::of(&compiled, &file);
    if matches.get_flag("revoke") {
        return match std::fs::remove_file(&record.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Problem::new(format!("cannot remove {}: {error}", record.path.display())).into())
            }
            _ => output::print(&format!("{} is not trusted.\n", Printable(&file))),
        };
    }
    let reaches = reaches(&compiled, None)?;
    record.approve(&compiled)?;
    match reaches.is_empty() {
        true => output::print(&format!("{} keeps to its own directory.\n", Printable(&file))),
        false => output::print(&format!("{}It is now trusted to do that much.\n", listed(&file, &reaches))),
    }
}
