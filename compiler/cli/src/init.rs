//! `porta init`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::ArgMatches;
use porta_plan::wasm;
use porta_policy::{LOCK_FILE, Problem, Problems};
use toml_edit::{Array, Value};

use crate::host::current_directory;
use crate::{Outcome, command_line, output, revision, sources};

const NATIVE: &str = r#"type = "native"
command = PROGRAM

[sandbox]
# The command can write these, and /tmp. Add `:ro` to one that it should only read.
mounts = ["."]
# no-net = true
# timeout = 600
"#;

const WASM: &str = r#"type = "wasm"
wasm = PROGRAM

[sandbox]
# The guest sees these if it has the capability `fs`, and writes them if it has `fs.write`.
mounts = ["."]
# The guest has its manifest's capabilities, or `io` and `process`. `porta validate` says what else it needs.
# capabilities = ["clock", "random"]
# step-limit = 1_000_000_000
"#;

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
    let is_wasm = matches.get_one::<String>("runtime").is_some_and(|runtime| runtime == "wasm");
    if is_wasm != program.as_str().is_some_and(wasm::is_module) {
        let help = "porta init wasm MODULE.wasm, or porta init native COMMAND";
        return Err(Problem::new(format!("{program} does not fit that runtime")).help(help).into());
    }
    let rest = if is_wasm { WASM } else { NATIVE }.replacen("PROGRAM", &program.to_string(), 1);
    let arguments = Array::from_iter(arguments.to_vec());
    let text = format!(
        "# `porta up` runs this. `porta explain` shows all that it allows.\nargs = {arguments}\n\n[runtime]\n{rest}"
    );
    let written = File::create_new("porta.toml").and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Problem::new(format!("cannot write porta.toml: {error}")))?;
    let tracked = tracked_protected_names()?;
    if !tracked.is_empty() {
        porta_exec::say(format_args!(
            "git tracks these protected names, so `git switch` inside cannot update them: {}. To allow that, list them \
             in `unprotect` under [sandbox]",
            tracked.join(", ")
        ));
    }
    output::print("Wrote porta.toml. Run it with `porta up`.\n")
}

/// But for the policy's own files, which nothing lifts.
fn tracked_protected_names() -> Result<Vec<String>, Problems> {
    let mut names = sources::compile_plain(&current_directory()?)?.policy.protected_names;
    names.retain(|name| !sources::DEFAULT_FILES.contains(&&**name) && name != LOCK_FILE);
    let arguments = ["--literal-pathspecs", "ls-files", "-z", "--"].into_iter().chain(names.iter().map(|name| &**name));
    let listing = revision::git(&Vec::from_iter(arguments), 1 << 30).unwrap_or_default();
    let files = || listing.split(|&byte| byte == 0).map(|file| Path::new(OsStr::from_bytes(file)));
    Ok(names.into_iter().filter(|name| files().any(|file| file.starts_with(name))).collect())
}
