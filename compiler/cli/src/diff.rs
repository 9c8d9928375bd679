//! `porta diff`.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::{Roots, codec};
use porta_policy::diff::{Change, Side, side_gains};
use porta_policy::{Host, Problem, Problems, Subject};
use serde_json::json;

use crate::host::{ThisHost, current_directory};
use crate::revision::Revision;
use crate::{Outcome, lock, output, sources};

pub const TROUBLE: u8 = 2;

struct Line {
    area: &'static str,
    sentence: String,
    source: Option<String>,
}

pub fn diff(matches: &ArgMatches) -> Outcome {
    let (host, directory) = (ThisHost::new()?, current_directory()?);
    let side = |id| load(&host, &directory, matches.get_one::<PathBuf>(id).map_or(Path::new(""), PathBuf::as_path));
    // Never freed: the process is about to end.
    let (old, new) = &*ManuallyDrop::new((side("old")?, side("new")?));
    let here = Roots::new(&directory, host.home());
    let gains: Vec<_> =
        side_gains(old, new, &here).iter().map(|change| line(change, "can now", old, new, true)).collect();
    let losses = side_gains(new, old, &here).into_iter().filter(|change| !change.is_sideways);
    let losses: Vec<_> = losses.map(|change| line(&change, "can no longer", new, old, false)).collect();
    match matches.get_one::<String>("format").map(String::as_str) {
        Some("json") => {
            let list = |lines: &[Line]| {
                lines
                    .iter()
                    .map(|line| json!({ "area": line.area, "example": line.sentence, "source": line.source }))
                    .collect::<Vec<_>>()
            };
            output::print_json(serde_json::to_string_pretty(
                &json!({ "gained": !gains.is_empty(), "gains": list(&gains), "losses": list(&losses) }),
            ))
        }
        Some("markdown") => output::print(&markdown(&gains, &losses)),
        _ => output::print(&text(&gains, &losses)),
    }?;
    Ok((!gains.is_empty()).into())
}

fn load(host: &ThisHost, directory: &Path, word: &Path) -> Result<Side, Problems> {
    let name = word.display().to_string();
    if let Some((revision, path)) = name.split_once(':').filter(|_| word.symlink_metadata().is_err()) {
        let (revision, path) = Revision::open(revision, path.as_ref())?;
        let bytes = revision
            .bytes(&path, codec::MAX_BYTES)
            .map_err(|error| Problem::new(format!("cannot read {name}: {error}")))?;
        return lock::side_of(&name, &bytes, || sources::compile_on(&revision, &path, word));
    }
    let bytes = File::open(word).and_then(|file| porta_layout::read_limited(file, codec::MAX_BYTES));
    let bytes = bytes.map_err(|error| Problem::new(format!("cannot read {name}: {error}")))?;
    lock::side_of(&name, &bytes, || sources::compile_on(host, &directory.join(word), word))
}

/// `change` is something that `with` allows and `without` does not. Its source is the line that differs.
fn line(change: &Change, verb: &str, without: &Side, with: &Side, with_is_new: bool) -> Line {
    let only =
        |subject: &Subject, side: &Side, other: &Side| side.origin(subject).filter(|_| other.origin(subject).is_none());
    let lifted = change.refused_by.as_ref().and_then(|subject| only(&subject.lifted(), with, without));
    let given = lifted.or_else(|| only(change.given_by.as_ref()?, with, without));
    let refused = change.refused_by.as_ref().and_then(|subject| only(subject, without, with));
    let (in_new, in_old, new) = if with_is_new { (given, refused, with) } else { (refused, given, without) };
    let changed =
        || [&change.given_by, &change.refused_by].into_iter().flatten().find_map(|subject| new.origin(subject));
    let source = in_new.or(in_old.map(|origin| format!("removed from {origin}"))).or_else(changed);
    Line { area: change.area.name(), sentence: format!("{verb} {}", change.ability), source }
}

const NO_CHANGE: &str = "The command gains nothing, and loses nothing.\n";

fn sections(gains: &[Line], losses: &[Line], section: impl Fn(&str, &[Line]) -> String) -> String {
    let sections = [("Gains", gains), ("Losses", losses)].into_iter().filter(|(_, lines)| !lines.is_empty());
    let text = sections.map(|(title, lines)| section(title, lines)).collect::<Vec<_>>().join("\n");
    if text.is_empty() { NO_CHANGE.into() } else { text }
}

fn text(gains: &[Line], losses: &[Line]) -> String {
    let row = |line: &Line| {
        format!(
            "  {:<16} {}{}\n",
            line.area,
            line.sentence,
            line.source.as_ref().map(|source| format!("  ({source})")).unwrap_or_default()
        )
    };
    sections(gains, losses, |title, lines| format!("{title}\n{}", lines.iter().map(row).collect::<String>()))
}

fn markdown(gains: &[Line], losses: &[Line]) -> String {
    let row = |line: &Line| {
        format!(
            "- {}: {}{}\n",
            line.area,
            code(&line.sentence),
            line.source.as_ref().map(|source| format!(" ({})", code(source))).unwrap_or_default()
        )
    };
    sections(gains, losses, |title, lines| format!("### {title}\n\n{}", lines.iter().map(row).collect::<String>()))
}

/// A code span, in which nothing is markup. The text has no line breaks, since those are spelt out.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|character| character != '`').map(str::len).max().unwrap_or_default() + 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}
