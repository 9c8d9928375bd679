//! Making the state directories, and what starts in them. An earlier run could write there, so no symlink is followed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use porta_layout::{Launch, Layout, read_limited};
use porta_plan::{Lookup, Plan, Printable, StateFile};

use crate::Context;
use crate::platform::sys;

const MAX_COPY_BYTES: usize = 4 << 20;

pub fn make(plan: &Plan, launch: &Launch) -> Result<(), String> {
    let roots = &launch.roots;
    for rule in plan.policy.files.iter().filter(|rule| rule.lookup == Lookup::Made) {
        let path = roots.bind(&rule.place);
        let failed = || format!("cannot make the state directory {} (--state-dir moves it)", Printable(&path));
        directory(&path).context(failed)?;
    }
    for (place, content) in &plan.policy.state_files {
        let path = roots.bind(place);
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { continue };
        match content {
            StateFile::Link(target) => link(parent, name, &roots.bind(target)).map_err(io::Error::from),
            StateFile::Copy(source) => copy(parent, name, &roots.bind(source), || Layout::new(plan, launch)),
            StateFile::Seed(text) => create(parent, name, text.as_bytes()),
        }
        .context(|| format!("cannot make {} (remove its directory to start afresh)", Printable(&path)))?;
    }
    Ok(())
}

fn directory(path: &Path) -> nix::Result<OwnedFd> {
    match (sys::open_directory(path), path.parent().zip(path.file_name())) {
        (Err(Errno::ENOENT), Some((parent, name))) => {
            unless_there(mkdirat(directory(parent)?, name, Mode::S_IRWXU))?;
            sys::open_directory(path)
        }
        (opened, _) => opened,
    }
}

/// The link is there while its target is. What a run has put in its place meanwhile is that run's own, and stays.
fn link(parent: &Path, name: &OsStr, target: &Path) -> nix::Result<()> {
    if target.exists() {
        return unless_there(symlinkat(target, directory(parent)?, name)).map(drop);
    }
    if let Ok(parent) = sys::open_directory(parent)
        && readlinkat(&parent, name).is_ok_and(|old| old == target)
    {
        let _ = unlinkat(parent, name, UnlinkatFlags::NoRemoveDir);
    }
    Ok(())
}

/// This runs outside the sandbox, so it copies only what the policy lets the command read.
fn copy<'a>(
    parent: &Path,
    name: &OsStr,
    source: &Path,
    layout: impl Fn() -> Result<Layout<'a>, String>,
) -> io::Result<()> {
    let Ok(theirs) = source.metadata() else { return Ok(()) };
    let ours = directory(parent)?;
    let is_current = |copy: libc::stat| (copy.st_mtime, copy.st_mtime_nsec) >= (theirs.mtime(), theirs.mtime_nsec());
    if fstatat(&ours, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(is_current) {
        return Ok(());
    }
    let mut layout = layout().map_err(io::Error::other)?;
    let source = layout.resolve(source);
    let is_readable = theirs.is_file()
        && layout
            .rules
            .reads_host(layout.plan.policy.closed_names_on(layout.plan.lowering.system().platform()), &source);
    let Some((from, file)) = source.parent().zip(source.file_name()).filter(|_| is_readable) else { return Ok(()) };
    let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let bytes =
        read_limited(File::from(openat(sys::open_directory(from)?, file, flags, Mode::empty())?), MAX_COPY_BYTES)?;
    let _ = unlinkat(&ours, name, UnlinkatFlags::NoRemoveDir);
    create(parent, name, &bytes)
}

fn create(parent: &Path, name: &OsStr, bytes: &[u8]) -> io::Result<()> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    let made = unless_there(openat(directory(parent)?, name, flags, Mode::S_IRUSR | Mode::S_IWUSR))?;
    made.map_or(Ok(()), |file| File::from(file).write_all(bytes))
}

fn unless_there<T>(made: nix::Result<T>) -> nix::Result<Option<T>> {
    made.map(Some).or_else(|errno| if errno == Errno::EEXIST { Ok(None) } else { Err(errno) })
}
