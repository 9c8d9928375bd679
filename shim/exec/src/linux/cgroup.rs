//! The memory ceiling: a cgroup v2 that holds the command alone, with swap closed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::{Duration, Instant, SystemTime};

use nix::unistd::{AccessFlags, UnlinkatFlags, access, geteuid, unlinkat};

use crate::Context;

const MOUNT: &str = "/sys/fs/cgroup";
const MANAGER_PATIENCE: Duration = Duration::from_secs(10);

/// Held by descriptors, because inside the sandbox its files are read-only.
pub struct Cgroup {
    parent: File,
    name: String,
    procs: File,
    events: File,
}

impl Cgroup {
    pub fn create(mib: u32) -> Result<Self, String> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let name = format!("porta-{}-{}", process::id(), now.subsec_nanos());
        let parent = find_parent(&name).context(|| "--max-memory-mb cannot hold here")?;
        let path = parent.join(&name);
        let made = fs::create_dir(&path).and_then(|()| {
            set(&path, "memory.max", u64::from(mib) << 20)?;
            set(&path, "memory.oom.group", 1)?;
            let has_swap = || fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1);
            set(&path, "memory.swap.max", 0).or_else(|error| if has_swap() { Err(error) } else { Ok(()) })?;
            let procs = File::options().write(true).open(path.join("cgroup.procs"))?;
            Ok(Self { parent: File::open(&parent)?, name, procs, events: File::open(path.join("memory.events"))? })
        });
        made.inspect_err(|_| drop(fs::remove_dir(&path)))
            .context(|| format!("--max-memory-mb cannot hold in {}", path.display()))
    }

    /// Moves the calling process in.
    pub fn join(&self) -> Result<(), String> {
        (&self.procs).write_all(b"0").context(|| "--max-memory-mb cannot hold: cannot enter its cgroup")
    }

    pub fn ran_out(&self) -> bool {
        let mut bytes = [0; 512];
        let length = self.events.read_at(&mut bytes, 0).unwrap_or_default();
        String::from_utf8_lossy(&bytes[..length])
            .lines()
            .any(|line| line.starts_with("oom_kill ") && line != "oom_kill 0")
    }

    /// Both init and the supervisor try, since either may have been killed.
    pub fn remove(&self) {
        let _ = unlinkat(&self.parent, &*self.name, UnlinkatFlags::RemoveDir);
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.remove();
    }
}

/// Whether a memory ceiling is likely to hold, without changing anything.
pub fn is_available() -> bool {
    own().is_ok_and(|own| {
        shares_memory(&own) || is_ours_alone(&own) || user_bus().is_some() || own.parent().is_some_and(shares_memory)
    })
}

/// A cgroup in which we may make children that have the memory controller.
fn find_parent(name: &str) -> io::Result<PathBuf> {
    let mut own = own()?;
    if shares_memory(&own) {
        return Ok(own);
    }
    if !is_ours_alone(&own) {
        match (user_bus(), own.parent().filter(|parent| shares_memory(parent))) {
            (Some(bus), _) => own = ask_user_manager(&bus, name)?,
            (None, Some(parent)) => return Ok(parent.to_owned()),
            (None, None) => {
                let remedy = "log in through systemd-logind, or run `loginctl enable-linger`";
                return Err(io::Error::other(format!(
                    "no cgroup is delegated to you and no systemd user manager runs; {remedy}"
                )));
            }
        }
    }
    // A cgroup that hands a controller down may hold no process itself.
    let leaf = own.join("porta-supervisor");
    fs::create_dir_all(&leaf)?;
    set(&leaf, "cgroup.procs", 0)?;
    set(&own, "cgroup.subtree_control", "+memory")?;
    Ok(own)
}

fn own() -> io::Result<PathBuf> {
    let table = fs::read_to_string("/proc/self/cgroup")?;
    let path = table
        .lines()
        .find_map(|line| line.strip_prefix("0::/"))
        .filter(|_| lists_memory(MOUNT.as_ref(), "cgroup.controllers"));
    path.map(|path| Path::new(MOUNT).join(path))
        .ok_or_else(|| io::Error::other("this host has no cgroup v2 memory controller"))
}

fn lists_memory(cgroup: &Path, file: &str) -> bool {
    fs::read_to_string(cgroup.join(file)).is_ok_and(|list| list.split_whitespace().any(|name| name == "memory"))
}

fn is_writable(cgroup: &Path) -> bool {
    access(cgroup, AccessFlags::W_OK).and(access(&cgroup.join("cgroup.procs"), AccessFlags::W_OK)).is_ok()
}

fn shares_memory(cgroup: &Path) -> bool {
    lists_memory(cgroup, "cgroup.subtree_control") && is_writable(cgroup)
}

fn is_ours_alone(cgroup: &Path) -> bool {
    let is_alone =
        fs::read_to_string(cgroup.join("cgroup.procs")).is_ok_and(|pids| pids.trim() == process::id().to_string());
    is_alone && lists_memory(cgroup, "cgroup.controllers") && is_writable(cgroup)
}

fn user_bus() -> Option<PathBuf> {
    Some(PathBuf::from(format!("/run/user/{}/bus", geteuid()))).filter(|bus| bus.exists())
}

/// Moves this process to a new scope that is delegated to it.
fn ask_user_manager(bus: &Path, name: &str) -> io::Result<PathBuf> {
    let (scope, pid) = (format!("{name}.scope"), process::id());
    let call = format!(
        "--user call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager StartTransientUnit \
         ssa(sv)a(sa(sv)) {scope} fail 3 PIDs au 1 {pid} Delegate b true CollectMode s inactive-or-failed 0"
    );
    let mut busctl = Command::new("/usr/bin/busctl");
    let output = busctl
        .args(call.split(' '))
        .env_clear()
        .env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={}", bus.display()))
        .output()?;
    // The answer names a job. The scope exists only once that has run.
    let asked = Instant::now();
    while output.status.success() && asked.elapsed() < MANAGER_PATIENCE {
        match own()? {
            own if own.ends_with(&scope) => return Ok(own),
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    Err(io::Error::other(format!(
        "the systemd user manager made no scope. {}",
        String::from_utf8_lossy(&output.stderr).trim()
    )))
}

fn set(cgroup: &Path, file: &str, value: impl std::fmt::Display) -> io::Result<()> {
    let written = File::options()
        .write(true)
        .open(cgroup.join(file))
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.map_err(|error| io::Error::other(format!("cannot write {file}: {error}")))
}
