//! What only the launch knows of the host, gathered before any namespace hides it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::unistd::geteuid;
use porta_plan::{Lowering, PROJECT_STATES, Plan, Printable, Root, Roots, Rule, StateFile};

use crate::{Kind, Resolver};

pub const BINARIES: [&str; 5] = ["porta", "porta-exec", "porta-broker", "porta-proxy", "porta-wasm"];
/// Every variable of the caller's that this crate reads.
pub const VARIABLES: [&str; 4] = ["HOME", "KUBERNETES_SERVICE_HOST", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR"];

pub struct Launch {
    pub roots: Roots,
    /// What is closed or protected in `$HOME` is so in these too.
    pub other_homes: Vec<PathBuf>,
    /// Files that steer the next run, and that the plan cannot know of.
    pub steering: Vec<PathBuf>,
    /// Sockets of the host, and directories of them, for a kernel that can only cover them.
    pub sockets: Vec<PathBuf>,
    /// What the launch itself gives the command, where there is no mount to put it on.
    pub grants: Vec<Rule>,
}

impl Launch {
    /// `project` moves `$PROJECT`.
    pub fn capture(plan: &Plan, project: Option<&Path>) -> Result<Self, String> {
        let project = match project {
            Some(path) => path.canonicalize().map_err(|error| format!("--project {}: {error}", Printable(path)))?,
            None => plan.roots.project.to_path_buf(),
        };
        let account = account_home();
        let home = home_variable().or_else(|| account.clone()).unwrap_or_else(|| plan.roots.home.to_path_buf());
        let mut resolver = Resolver::default();
        let real_home = resolver.resolve(&home).path;
        let mut roots = Roots::new(&project, &real_home);
        if plan.policy.files.iter().any(|rule| rule.place.root == Root::State) {
            // The user may keep these on another disk. Beneath that, a symlink refuses the run.
            let states = resolver.resolve(&real_home.join(PROJECT_STATES)).path;
            roots.state = states.join(roots.state.file_name().unwrap_or_default()).into();
        }
        let mut other_homes: Vec<_> = account.into_iter().chain([plan.roots.home.to_path_buf(), home]).collect();
        other_homes.retain(|other| *other != real_home);
        other_homes.dedup();

        let own = env::current_exe().into_iter();
        let binaries = own.flat_map(|own| BINARIES.map(|name| own.with_file_name(name)).into_iter().chain([own]));
        let is_made = |content: &StateFile| matches!(content, StateFile::Link(target) if roots.bind(target).exists());
        let links = plan.policy.state_files.iter().filter(|(_, content)| is_made(content));
        let steering = binaries.chain(links.map(|(link, _)| roots.bind(link))).collect();
        let sockets = match &plan.lowering {
            Lowering::Linux(linux) if linux.hide_bound_sockets => {
                let runtime = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
                let runtime = runtime.filter(|path| path.is_absolute() && !real_home.starts_with(path));
                runtime.into_iter().chain([format!("/run/user/{}", geteuid()).into()]).chain(bound_sockets()?).collect()
            }
            Lowering::Linux(_) => Vec::new(),
            // The command could move their directories to its own TMPDIR, where it may connect.
            Lowering::Macos(_) => sockets_in_directories_of("/private/tmp".as_ref()),
        };
        Ok(Self { roots, other_homes, steering, sockets, grants: Vec::new() })
    }
}

/// `$HOME`, or the account's home where that is not set.
pub fn home() -> Option<PathBuf> {
    home_variable().or_else(account_home).map(|home| Resolver::default().resolve(&home).path)
}

fn home_variable() -> Option<PathBuf> {
    env::var_os("HOME").map(PathBuf::from).filter(|home| home.is_absolute())
}

#[cfg(target_os = "macos")]
fn account_home() -> Option<PathBuf> {
    nix::unistd::User::from_uid(geteuid()).ok()?.map(|user| user.dir)
}

/// A static binary cannot load NSS, so an account that lives in a directory service is asked for through getent.
#[cfg(target_os = "linux")]
fn account_home() -> Option<PathBuf> {
    let uid = geteuid().to_string();
    let home_in = |table: Vec<u8>| {
        table.split(|&byte| byte == b'\n').find_map(|line| {
            let mut fields = line.split(|&byte| byte == b':');
            (fields.nth(2)? == uid.as_bytes())
                .then(|| fields.nth(2))?
                .map(|home| PathBuf::from(OsStr::from_bytes(home)))
        })
    };
    let getent = || std::process::Command::new("/usr/bin/getent").args(["passwd", &uid]).env_clear().output().ok();
    let home = fs::read("/etc/passwd").ok().and_then(home_in).or_else(|| home_in(getent()?.stdout));
    home.filter(|home| home.is_absolute())
}

fn bound_sockets() -> Result<Vec<PathBuf>, String> {
    let table = match fs::read("/proc/net/unix") {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        table => table.map_err(|error| format!("cannot list the host's sockets in /proc/net/unix: {error}"))?,
    };
    let paths = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let start = line.windows(2).position(|pair| matches!(pair, b" /" | b" @"))? + 1;
        (line[start] == b'/').then(|| PathBuf::from(OsStr::from_bytes(&line[start..])))
    });
    Ok(paths.collect())
}

fn sockets_in_directories_of(top: &Path) -> Vec<PathBuf> {
    let mut resolver = Resolver::default();
    let directories =
        resolver.entries(top).unwrap_or_default().into_iter().filter(|entry| entry.kind == Kind::Directory);
    let entries = directories.flat_map(|directory| resolver.entries(&directory.path).unwrap_or_default());
    entries.filter(|entry| entry.kind == Kind::Socket).map(|entry| entry.path).collect()
}

pub fn is_in_container() -> bool {
    let markers = ["/.dockerenv", "/run/.containerenv", "/run/systemd/container", "/var/run/secrets/kubernetes.io"];
    markers.iter().any(|marker| Path::new(marker).exists()) || env::var_os("KUBERNETES_SERVICE_HOST").is_some()
}
