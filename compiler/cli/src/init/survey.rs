//! What `porta init` finds in a project. It runs nothing of the project's.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use porta_exec::missing_grant;
use porta_policy::source::{BUILT_IN, BuiltIn, Init, Setting};
use porta_policy::{Compiled, Host, LOCK_FILE, Problem, Problems};

use crate::host::{self, ThisHost, current_directory};
use crate::{revision, sources};

pub struct Survey {
    pub presets: Vec<&'static BuiltIn>,
    /// Never empty.
    pub command: Vec<String>,
    pub mounts: Vec<String>,
    pub env_files: Vec<String>,
    /// The protected names that git tracks.
    pub tracked: Vec<String>,
    pub has_proxy: bool,
}

impl Survey {
    pub fn of_command(command: Vec<String>) -> Result<Self, Problems> {
        let here = current_directory()?;
        Self::of(Vec::new(), command, &here, &here)
    }

    /// Adds the presets that the project's files call for. The first preset that has a command gives the default one.
    pub fn of_project(mut presets: Vec<&'static BuiltIn>, mut command: Vec<String>) -> Result<Self, Problems> {
        let (here, host) = (current_directory()?, ThisHost::new()?);
        if host.home().starts_with(&here) {
            let problem = Problem::new("this directory holds all of your home, and the command could write it");
            return Err(problem.help("run `porta init` in a project").into());
        }
        // Not asked of git, whose answer a repository's config can choose. A home of dotfiles is no project.
        let mut around = here.ancestors().take_while(|directory| !host.home().starts_with(directory));
        let root = around.find(|directory| directory.join(".git").exists()).unwrap_or(&here);
        let is_present =
            |init: &Init| matches!(init, Init::Detect(name) if here.join(name).exists() || root.join(name).exists());
        for preset in BUILT_IN.iter().filter(|preset| for_init(preset).any(is_present)) {
            presets.extend(presets.iter().all(|named| named.name != preset.name).then_some(preset));
        }
        // An agent needs its preset's arguments whatever follows them. A toolchain's are only what to run by default.
        let is_toolchain = |preset| for_init(preset).any(|init| matches!(init, Init::Detect(_)));
        let mut agents = presets.iter().filter(|preset| !is_toolchain(preset)).filter_map(|preset| command_of(preset));
        if let Some(own) = agents.find(|own| own.first() == command.first()) {
            command.splice(..1, own);
        } else if command.is_empty() {
            command = presets.iter().find_map(|preset| command_of(preset)).unwrap_or_else(|| vec!["sh".into()]);
        }
        Self::of(presets, command, &here, root)
    }

    fn of(presets: Vec<&'static BuiltIn>, command: Vec<String>, here: &Path, root: &Path) -> Result<Self, Problems> {
        let up = vec![".."; here.components().count() - root.components().count()].join("/");
        let mount = if up.is_empty() { "." } else { &up };
        let flags = presets.iter().map(|preset| ("preset", preset.name)).chain([("mount", mount)]);
        let compiled = sources::compile_flags(here, flags)?;
        let mut env_files = env_files(here, "");
        env_files.extend((here != root).then(|| self::env_files(root, &format!("{up}/"))).into_iter().flatten());
        Ok(Self {
            mounts: [mount.to_owned()].into_iter().chain(installations(&command[0], &compiled, root)?).collect(),
            tracked: tracked_protected_names(&compiled, mount),
            has_proxy: compiled.policy.network.proxy().is_some(),
            presets,
            command,
            env_files,
        })
    }
}

fn for_init(preset: &BuiltIn) -> impl Iterator<Item = &'static Init> {
    let entries = preset.entries(&mut Problems::default()).iter();
    entries.filter_map(|entry| if let Setting::Init(init) = &entry.setting { Some(init) } else { None })
}

fn command_of(preset: &BuiltIn) -> Option<Vec<String>> {
    let program = for_init(preset).find_map(|init| if let Init::Command(word) = init { Some(word) } else { None })?;
    let arguments = for_init(preset).filter_map(|init| if let Init::Argument(word) = init { Some(word) } else { None });
    Some([program].into_iter().chain(arguments).cloned().collect())
}

fn env_files(directory: &Path, prefix: &str) -> Vec<String> {
    let is_template = |name: &str| [".example", ".sample", ".template", ".dist"].iter().any(|end| name.ends_with(end));
    let entries = directory.read_dir().into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let names = names.filter(|name| (name == ".env" || name.starts_with(".env.")) && !is_template(name));
    let mut paths: Vec<_> = names.map(|name| format!("{prefix}{name}")).collect();
    paths.sort();
    paths
}

/// Read-only mounts for a command that lies where the policy cannot read.
fn installations(command: &str, compiled: &Compiled, root: &Path) -> Result<Vec<String>, Problem> {
    let path = std::env::var_os("PATH").and_then(|path| CString::new([b"PATH=", &*path.into_vec()].concat()).ok());
    let (env, home) = (Vec::from_iter(path), &*compiled.roots.home);
    let found = missing_grant::candidates(command.as_ref(), &env).find(|program| program.is_file());
    // A program of the project's could point anywhere, by a symlink or its first line.
    let is_users = |program: &PathBuf| program.is_absolute() && !program.starts_with(root);
    let Some(program) = found.filter(is_users) else { return Ok(Vec::new()) };
    let (rules, _) = host::rules_of(&compiled.plan())?;
    let lacking = missing_grant::lacking(&program, &env, &rules).filter(|path| rules.closing(path).is_none());
    let mount = |path: PathBuf| {
        let inside = missing_grant::installation(&path, home, &rules).strip_prefix(home).ok()?.to_str()?;
        Some(format!("~/{inside}:ro"))
    };
    let mut mounts: Vec<_> = lacking.filter_map(mount).collect();
    mounts.dedup();
    Ok(mounts)
}

/// But for the policy's own files, which nothing lifts.
fn tracked_protected_names(compiled: &Compiled, root: &str) -> Vec<String> {
    let names = compiled.policy.protected_names.iter().map(|name| &**name);
    let names: Vec<_> = names.filter(|name| !sources::DEFAULT_FILES.contains(name) && *name != LOCK_FILE).collect();
    let arguments = [&["-C", root, "--literal-pathspecs", "ls-files", "-z", "--"], &names[..]].concat();
    let listing = revision::git(&arguments, 1 << 30).unwrap_or_default();
    let files = || listing.split(|&byte| byte == 0).map(|file| Path::new(OsStr::from_bytes(file)));
    names.into_iter().filter(|name| files().any(|file| file.starts_with(name))).map(str::to_owned).collect()
}
