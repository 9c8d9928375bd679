//! Gathers a policy file and the flags, compiles them, and holds the result to what bounds it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use porta_plan::wasm;
use porta_policy::source::{self, Entry, KEYS, Setting, WasmSetting};
use porta_policy::{Compiled, Host, Problems, Request, Target};

use crate::host::{ThisHost, can_resolve_for, current_directory};
use crate::{lock, trust};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To run or ask about here and now: for this host, whatever the file pins, and with every grant in place.
    Now,
    /// The same, with refusals listed.
    Learning,
    /// For any later time. What is not pinned is this host's.
    Later,
    /// The same on every host.
    Portable,
}

pub const DEFAULT_FILES: [&str; 2] = ["porta.toml", ".porta.toml"];

/// The first of those in the current directory. One that cannot be read is still found, so that it is an error.
pub fn default_file() -> Option<PathBuf> {
    DEFAULT_FILES.into_iter().map(PathBuf::from).find(|file| file.symlink_metadata().is_ok())
}

/// What the command line names, beside its flags.
#[derive(Default)]
pub struct Input {
    pub file: Option<PathBuf>,
    /// Each with the word that says so.
    implied: Vec<(Setting, String)>,
}

impl Input {
    /// A policy file, or a module.
    pub fn of_file(file: Option<PathBuf>) -> Self {
        match file {
            Some(module) if wasm::is_module(&module) => Self::of_command(&[module.into()]),
            file => Self { file, implied: Vec::new() },
        }
    }

    pub fn of_command(command: &[OsString]) -> Self {
        let implied = command.first().map(|program| {
            let word = program.to_string_lossy().into_owned();
            (
                if wasm::is_module(&word) { Setting::Wasm(WasmSetting::Module(word.clone())) } else { Setting::Native },
                word,
            )
        });
        Self { file: None, implied: implied.into_iter().collect() }
    }

    pub fn served(file: Option<PathBuf>) -> Self {
        let mut input = Self::of_file(file);
        input.implied.push((Setting::Wasm(WasmSetting::Runtime), "serve".into()));
        input
    }
}

/// What has been parsed so far.
#[derive(Clone)]
struct Sources {
    project: PathBuf,
    entries: Vec<Entry>,
    problems: Problems,
}

impl Sources {
    fn none(project: PathBuf) -> Self {
        Self { project, entries: Vec::new(), problems: Problems::default() }
    }

    fn plain(project: &Path) -> Self {
        let mut sources = Self::none(project.to_owned());
        sources.add_flag("mount", ".", project);
        sources
    }

    fn of_file(host: &dyn Host, path: &Path, name: &Path, purpose: Purpose) -> Self {
        let mut sources = Self::none(host.locate(path.parent().unwrap_or(path)).path);
        sources.entries = source::read_project_file(path, name, host, &mut sources.problems);
        if matches!(purpose, Purpose::Now | Purpose::Learning) {
            sources.entries.retain(|entry| !matches!(entry.setting, Setting::Target(_) | Setting::LandlockAbi(_)));
        }
        sources
    }

    fn add_flag(&mut self, flag: &str, value: &str, directory: &Path) {
        for key in KEYS.iter().filter(|key| key.flag == Some(flag)) {
            source::read_flag(key, value, directory, &mut self.entries, &mut self.problems);
        }
    }

    fn compile(self, host: &dyn Host, purpose: Purpose) -> Result<Compiled, Problems> {
        let target = if purpose == Purpose::Portable { Target::PORTABLE } else { ThisHost::target() };
        let is_for_elsewhere =
            |entry: &Entry| matches!(entry.setting, Setting::Target(system) if !can_resolve_for(system));
        let grants_must_exist =
            matches!(purpose, Purpose::Now | Purpose::Learning) && !self.entries.iter().any(is_for_elsewhere);
        let request = Request { project: &self.project, target, grants_must_exist };
        porta_policy::compile(self.entries, self.problems, host, request)
    }
}

/// To look at, and not to run.
pub fn compile(input: &Input, matches: &ArgMatches, purpose: Purpose) -> Result<Compiled, Problems> {
    compile_and(input, matches, purpose, None)
}

/// To run or to store. The file alone must be trusted, and for a run must keep to its lock; flags are the user's word.
pub fn compile_checked(input: &Input, matches: &ArgMatches, purpose: Purpose) -> Result<Compiled, Problems> {
    let check = |alone: &Compiled, hardened: Option<&Hardened>, file: &Path| {
        if purpose != Purpose::Later {
            lock::hold_to_lock(alone)?;
        }
        trust::require(alone, hardened, file, matches)
    };
    let compiled = compile_and(input, matches, purpose, Some(&check))?;
    lock::hold_to_ceilings(&compiled, matches).map(|()| compiled)
}

/// What the user's own presets and read policy give with `-v .`, and what they give with the file.
pub struct Hardened {
    pub plain: Compiled,
    pub with_file: Compiled,
}

type Check<'a> = &'a dyn Fn(&Compiled, Option<&Hardened>, &Path) -> Result<(), Problems>;

fn compile_and(
    input: &Input,
    matches: &ArgMatches,
    purpose: Purpose,
    check: Option<Check<'_>>,
) -> Result<Compiled, Problems> {
    let (host, directory) = (ThisHost::new()?, current_directory()?);
    let file = input.file.as_deref();
    // Read once, so that what is checked is what runs.
    let alone = file.map_or_else(
        || Sources::none(directory.clone()),
        |name| Sources::of_file(&host, &directory.join(name), name, purpose),
    );
    let values = |flag| matches.try_get_many::<String>(flag).ok().flatten().into_iter().flatten().map(String::as_str);
    let mut all = alone.clone();
    for flag in KEYS.iter().filter_map(|key| key.flag) {
        let implied = (purpose == Purpose::Learning && flag == "why").then_some("");
        values(flag).chain(implied).for_each(|value| all.add_flag(flag, value, &directory));
    }
    let implied = input.implied.iter().map(|(setting, word)| source::read_word(setting.clone(), word, &directory));
    all.entries.extend(implied);
    let has_flags = all.entries.len() > alone.entries.len();
    let compiled = all.compile(&host, purpose)?;
    let Some((check, file)) = check.zip(file) else { return Ok(compiled) };
    let hardening =
        || ["preset", "read-policy"].into_iter().flat_map(|flag| values(flag).map(move |value| (flag, value)));
    let harden = |mut sources: Sources| {
        hardening().for_each(|(flag, value)| sources.add_flag(flag, value, &directory));
        sources.compile(&host, purpose)
    };
    let hardened = match hardening().next() {
        Some(_) => Some(Hardened { plain: harden(Sources::plain(&alone.project))?, with_file: harden(alone.clone())? }),
        None => None,
    };
    let alone = has_flags.then(|| alone.compile(&host, purpose)).transpose()?;
    check(alone.as_ref().unwrap_or(&compiled), hardened.as_ref(), file).map(|()| compiled)
}

pub fn compile_file(file: &Path, purpose: Purpose) -> Result<Compiled, Problems> {
    let host = ThisHost::new()?;
    Sources::of_file(&host, &current_directory()?.join(file), file, purpose).compile(&host, purpose)
}

pub fn compile_on(host: &dyn Host, path: &Path, name: &Path) -> Result<Compiled, Problems> {
    Sources::of_file(host, path, name, Purpose::Portable).compile(host, Purpose::Portable)
}

/// The default preset and `-v .`: as much as a file may ask for untrusted.
pub fn compile_plain(project: &Path) -> Result<Compiled, Problems> {
    Sources::plain(project).compile(&ThisHost::new()?, Purpose::Later)
}

pub fn compile_flags<'a>(
    project: &Path,
    flags: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Compiled, Problems> {
    let mut sources = Sources::none(project.to_owned());
    flags.into_iter().for_each(|(flag, value)| sources.add_flag(flag, value, project));
    sources.compile(&ThisHost::new()?, Purpose::Later)
}
