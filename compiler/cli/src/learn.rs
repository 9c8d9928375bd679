//! `porta learn`: runs a command confined, and says which lines of porta.toml would let it get further.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::ArgMatches;
use porta_exec::report::{Outcome as Ending, Report};
use porta_plan::wasm;
use porta_plan::{Printable, Roots};
use porta_policy::source::KEYS;
use porta_policy::{Compiled, Problem};
use toml_edit::{Array, DocumentMut, Item, Table, Value};

use crate::sources::{self, Input, Purpose};
use crate::{Outcome, command_line, output, run};

/// By dotted key.
type Lines = BTreeMap<&'static str, BTreeSet<String>>;

pub fn learn(matches: &ArgMatches) -> Outcome {
    let file = sources::default_file();
    let module = command_line::command(matches)?.into_iter().take(1).filter(|program| wasm::is_module(program));
    let mut input = Input::of_command(&Vec::from_iter(module));
    input.file.clone_from(&file);
    let compiled = sources::compile_checked(&input, matches, Purpose::Learning)?;
    let mut command = command_line::command(matches)?;
    if command.is_empty() {
        command.extend(compiled.policy.command.iter().map(OsString::from));
    }
    if command.is_empty() {
        return Err(Problem::new("there is no command to learn from").help("porta learn -- COMMAND").into());
    }
    let roots = compiled.roots.clone();
    let report = observe(compiled, command).map_err(|error| Problem::new(format!("cannot run porta-exec: {error}")))?;
    let lines = lines_for(&report, &roots);
    if lines.is_empty() {
        if report.outcome != Ending::NotStarted {
            porta_exec::say("there is nothing to add");
        }
    } else if matches.get_flag("write") {
        let file = file.unwrap_or_else(|| "porta.toml".into());
        write(&file, &lines).map_err(|error| Problem::new(format!("cannot update {}: {error}", file.display())))?;
        porta_exec::say(format_args!("added to {}; read it before the next run", Printable(&file)));
    } else {
        let mut document = DocumentMut::new();
        add(&mut document, &lines);
        output::print(&format!("# Add to porta.toml, or run again with --write:\n{document}"))?;
    }
    Ok(report.exit_code)
}

fn observe(compiled: Compiled, command: Vec<OsString>) -> io::Result<Report> {
    let report = tempfile::NamedTempFile::new()?;
    run::run_to_end(compiled, command, report.path())?;
    Ok(serde_json::from_reader(report.as_file())?)
}

fn lines_for(report: &Report, roots: &Roots) -> Lines {
    let mut lines = Lines::new();
    for remedy in report.denials.iter().filter_map(|denial| denial.remedy.as_ref()) {
        let Some(key) = KEYS.iter().find(|key| key.flag == Some(&remedy.flag)).and_then(|key| key.in_project) else {
            continue;
        };
        // The command chooses what it is refused. So nothing that would let it run code later is written unread.
        if remedy.flag == "unprotect"
            || remedy.value.contains(char::REPLACEMENT_CHARACTER)
            || remedy.value.ends_with(":ro")
        {
            continue;
        }
        let path = Path::new(&remedy.value);
        let spelling = match (path.strip_prefix(&*roots.project), path.strip_prefix(&*roots.home)) {
            (Ok(rest), _) => PathBuf::from(".").join(rest),
            (_, Ok(rest)) => PathBuf::from("~").join(rest),
            _ => path.to_owned(),
        };
        lines.entry(key).or_default().insert(spelling.display().to_string());
    }
    lines
}

fn add(document: &mut DocumentMut, lines: &Lines) {
    for (dotted, values) in lines {
        let Some((table, key)) = dotted.split_once('.') else { continue };
        let item = &mut document[table].or_insert(Item::Table(Table::new()))[key];
        let mut array = match item.as_value() {
            Some(Value::Array(array)) => array.clone(),
            Some(single) => Array::from_iter([single.clone()]),
            // Naming any mount ends the default one.
            None if *dotted == "sandbox.mounts" => Array::from_iter(["."]),
            None => Array::new(),
        };
        let new: Vec<_> = values.iter().filter(|value| !array.iter().any(|old| old.as_str() == Some(value))).collect();
        new.into_iter().for_each(|value| array.push(value));
        *item = Item::Value(array.into());
    }
}

fn write(file: &Path, lines: &Lines) -> io::Result<()> {
    let text = if file.exists() { fs::read_to_string(file)? } else { String::new() };
    let mut document: DocumentMut = text.parse().map_err(io::Error::other)?;
    add(&mut document, lines);
    let edited = document.to_string();
    fs::write(file, if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited })
}
