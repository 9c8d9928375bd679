//! `porta init`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::ArgMatches;
use porta_policy::{LOCK_FILE, Problem, Problems};
use toml_edit::{Array, Value};

use crate::host::current_directory;
use crate::{Outcome, command_line, output, revision, sources};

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
