//! `porta init`.

use std::fs::File;
use std::io::Write;

use clap::ArgMatches;
use porta_policy::Problem;
use toml_edit::{Array, Value};

use crate::{Outcome, command_line, output, sources};

pub fn init(matches: &ArgMatches) -> Outcome {
    let words = command_line::command(matches)?.into_iter().map(|word| word.into_string().map(Value::from));
    let words: Vec<_> = words.collect::<Result<_, _>>().map_err(|_| Problem::new("porta.toml can only hold UTF-8"))?;
    let Some((program, arguments)) = words.split_first() else {
        return Err(Problem::new("there is no command to write down").help("porta init native COMMAND").into());
    };
    if let Some(file) = sources::default_file() {
        return Err(Problem::new(format!("{} exists already", file.display()))
            .help("edit it, or remove it first")
            .into());
    }
    let arguments = Array::from_iter(arguments.to_vec());
    let text = format!(
        r#"# `porta up` runs this. `porta explain` shows all that it allows.
args = {arguments}

[runtime]
type = "native"
command = {program}

[sandbox]
# The command can write these, and /tmp. Add `:ro` to one that it should only read.
mounts = ["."]
# no-net = true
# timeout = 600
"#
    );
    let written = File::create_new("porta.toml").and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Problem::new(format!("cannot write porta.toml: {error}")))?;
    output::print("Wrote porta.toml. Run it with `porta up`.\n")
}
