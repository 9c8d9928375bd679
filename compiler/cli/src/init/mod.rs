//! `porta init`: writes a short porta.toml that says why each line is there.

mod survey;

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use clap::ArgMatches;
use porta_plan::{Printable, wasm};
use porta_policy::{Problem, Problems};
use toml_edit::{Array, Value};

use crate::{Outcome, command_line, output, presets, sources, trust};
use survey::Survey;

const FILE: &str = sources::DEFAULT_FILES[0];

const WASM: &str = r#"# The guest sees these if it has the capability `fs`, and writes them if it has `fs.write`.
mounts = ["."]
# The guest has its manifest's capabilities, or `io` and `process`. `porta validate` says what else it needs.
# capabilities = ["clock", "random"]
# step-limit = 1_000_000_000
"#;

const PROXY: &str = r#"
[proxy]
# Only named hosts can be reached. Add your package registry; a run ends by listing the hosts that it was refused.
# allow = ["packages.example.com"]
"#;

pub fn init(matches: &ArgMatches) -> Outcome {
    if let Some(file) = sources::default_file() {
        let problem = Problem::new(format!("{} exists already", file.display()));
        return Err(problem.help("edit it, or remove it first").into());
    }
    let (words, rest) = (in_utf8(command_line::bare_words(matches))?, in_utf8(command_line::after_dashes(matches))?);
    let survey = match words.split_first() {
        Some((runtime, named)) if matches!(&**runtime, "native" | "wasm") => {
            Survey::of_command(command_for(runtime, named, rest)?)?
        }
        _ => Survey::of_project(words.iter().map(|name| presets::named(name)).collect::<Result<_, _>>()?, rest)?,
    };
    let written = File::create_new(FILE).and_then(|mut file| file.write_all(text(&survey).as_bytes()));
    written.map_err(|error| Problem::new(format!("cannot write {FILE}: {error}")))?;
    trust::approve(Path::new(FILE))?;
    remarks(&survey).iter().for_each(|(remark, _)| porta_exec::say(format_args!("{remark} the line in {FILE}")));
    output::print(&format!("Wrote {FILE}. Run it with `porta up`.\n"))
}

fn in_utf8(words: Vec<OsString>) -> Result<Vec<String>, Problem> {
    let words = words.into_iter().map(OsString::into_string).collect::<Result<_, _>>();
    words.map_err(|_| Problem::new(format!("{FILE} can only hold UTF-8")))
}

fn command_for(runtime: &str, named: &[String], rest: Vec<String>) -> Result<Vec<String>, Problems> {
    let help = "porta init native COMMAND, or porta init wasm MODULE.wasm";
    let command = [named, &rest].concat();
    let problem = match (command.first(), named.get(1)) {
        (_, Some(extra)) => command_line::unexpected(&extra.into()),
        (None, _) => Problem::new("there is no command to write down").help(help),
        (Some(program), _) if (runtime == "wasm") != wasm::is_module(program) => {
            Problem::new(format!("{} does not fit that runtime", Value::from(program))).help(help)
        }
        _ => return Ok(command),
    };
    Err(problem.into())
}

fn text(survey: &Survey) -> String {
    let (program, arguments) = (&survey.command[0], Array::from_iter(&survey.command[1..]));
    let mut text =
        format!("# `porta up` runs this. `porta explain` shows all that it allows.\nargs = {arguments}\n\n[runtime]\n");
    if wasm::is_module(program) {
        return format!("{text}type = \"wasm\"\nwasm = {}\n\n[sandbox]\n{WASM}", Value::from(program));
    }
    text += &format!("type = \"native\"\ncommand = {}\n\n[sandbox]\n", Value::from(program));
    if !survey.presets.is_empty() {
        text.extend(survey.presets.iter().map(|preset| format!("# {}: {}\n", preset.name, preset.about())));
        text += &format!("preset = {}\n", Array::from_iter(survey.presets.iter().map(|preset| preset.name)));
    }
    text += "# The command can write these. With `:ro` it only reads one";
    text += if survey.mounts.len() > 1 { ", such as the place where it is installed.\n" } else { ".\n" };
    text += &format!("mounts = {}\n", Array::from_iter(&survey.mounts));
    text.extend(remarks(survey).iter().map(|(remark, line)| format!("# {remark} this line:\n# {line}\n")));
    text + if survey.has_proxy { PROXY } else { "# no-net = true\n# timeout = 600\n" }
}

/// What the user should decide, each with the line that decides it.
fn remarks(survey: &Survey) -> Vec<(String, String)> {
    let remark = |names: &[String], key: &str, sentence: &dyn Fn(String) -> String| {
        // A line break in a name would end the comment.
        let line = format!("{key} = {}", Array::from_iter(names.iter().map(|name| Printable(name).to_string())));
        (!names.is_empty()).then(|| (sentence(Printable(names.join(", ")).to_string()), line))
    };
    let secrets = remark(&survey.env_files, "deny-read", &|names| {
        format!("The command can read {names}, which may hold secrets. To close that, use")
    });
    let tracked = remark(&survey.tracked, "unprotect", &|names| {
        format!(
            "git tracks these protected names, so `git switch` inside cannot update them: {names}. To allow that, use"
        )
    });
    secrets.into_iter().chain(tracked).collect()
}
