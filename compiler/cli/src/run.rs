//! `porta run` and `porta up`: compile in memory, then become `porta-exec`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::{Handoff, codec};
use porta_policy::{Compiled, Problem};

use crate::host::current_directory;
use crate::sources::{self, Purpose};
use crate::{Outcome, command_line};

pub fn run(matches: &ArgMatches) -> Outcome {
    let command = command_line::command(matches)?;
    if command.is_empty() {
        return Err(Problem::new("there is no command to run").help("porta run -v . -- COMMAND").into());
    }
    launch(sources::compile(None, matches, Purpose::Now)?, command, matches)
}

pub fn up(matches: &ArgMatches) -> Outcome {
    if let Some(word) = command_line::bare_words(matches).first() {
        return Err(command_line::unexpected(word).into());
    }
    let file = sources::default_file().unwrap_or_else(|| "porta.toml".into());
    let compiled = sources::compile(Some(&file), matches, Purpose::Now)?;
    let command: Vec<_> = compiled.plan.policy.command.iter().map(OsString::from).collect();
    if command.is_empty() {
        let problem = Problem::new(format!("{} names no command", file.display()));
        return Err(problem.help("add `command = \"PROGRAM\"` under [runtime]").into());
    }
    launch(compiled, [command, command_line::after_dashes(matches)].concat(), matches)
}

/// The first writable mount, unless the caller is inside a mount already.
pub fn working_directory(compiled: &Compiled, current: &Path) -> PathBuf {
    let mounts = &compiled.notes.mounts;
    let first = mounts.iter().find(|(path, writable)| *writable && path.is_dir());
    let first = first.filter(|_| !mounts.iter().any(|(path, _)| current.starts_with(path)));
    first.map_or(current, |(path, _)| path).to_owned()
}

fn launch(compiled: Compiled, mut command: Vec<OsString>, matches: &ArgMatches) -> Outcome {
    let current = current_directory()?;
    let directory = working_directory(&compiled, &current);
    // `./script` was typed where the caller is.
    if directory != current && command[0].as_encoded_bytes().contains(&b'/') && Path::new(&command[0]).exists() {
        command[0] = current.join(&command[0]).into();
    }
    let report = matches.get_one::<PathBuf>("report").map(|path| ["--report".into(), current.join(path).into()]);
    let arguments = report.into_iter().flatten().chain(["--".into()]).chain(command);
    let handoff = Handoff { secrets: compiled.notes.literal_secrets, command_line: Some(command_line::split()) };
    let plan = codec::encode_with_handoff(&compiled.plan, &handoff).map_err(io::Error::other);
    let Err(error) = plan.and_then(|plan| {
        std::env::set_current_dir(directory)?;
        become_shim(&plan, arguments)
    });
    Err(Problem::new(format!("cannot start porta-exec, which must lie beside porta: {error}")).into())
}

#[cfg(target_os = "linux")]
fn become_shim(plan: &[u8], arguments: impl Iterator<Item = OsString>) -> io::Result<std::convert::Infallible> {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStringExt;
    use std::os::unix::fs::FileExt;

    use nix::sys::memfd::{MFdFlags, memfd_create};

    let file = std::fs::File::from(memfd_create("porta-plan", MFdFlags::empty())?);
    file.write_all_at(plan, 0)?;
    // Never from PATH, where a sandboxed run may be able to write.
    let shim = std::env::current_exe()?.with_file_name("porta-exec");
    let words = [shim.into(), "--plan-fd".into(), file.as_raw_fd().to_string().into()].into_iter().chain(arguments);
    let words = words.map(|word: OsString| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>()?;
    // std's exec would reset SIGPIPE, which is the caller's to pass on.
    Ok(nix::unistd::execv(&words[0], &words)?)
}

#[cfg(not(target_os = "linux"))]
fn become_shim(_: &[u8], _: impl Iterator<Item = OsString>) -> io::Result<std::convert::Infallible> {
    Err(io::Error::other("this platform is not supported"))
}
