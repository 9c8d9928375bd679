//! A descriptor stays on the mount that it was opened on. Through the caller's stdio, which is on the host's writable
//! mounts, a protected file could be opened for writing and any file of the user's given another mode. So such files
//! are opened again on a mount of ours.

use std::fs;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{Whence, dup2_stderr, dup2_stdin, dup2_stdout, geteuid, isatty, lseek};
use porta_plan::{Access, Effect, Rules};

use super::{DEVICE, View, file_type, open_exact, sys};

/// Found while the host's mounts are still in view.
pub struct Exposed {
    fd: BorrowedFd<'static>,
    path: PathBuf,
    /// On a mount that will be read-only.
    fallback: OwnedFd,
}

/// When it goes, the caller's descriptor is left where the command stopped reading.
pub struct Reopened {
    callers: OwnedFd,
    ours: OwnedFd,
}

pub fn exposed(rules: &Rules) -> nix::Result<Vec<Exposed>> {
    let is_exposed = |fd: &BorrowedFd<'_>| {
        fstat(fd).is_ok_and(|stat| match stat.st_mode & libc::S_IFMT {
            _ if sys::is_stand_in(fd) => false,
            libc::S_IFREG => fcntl(fd, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_ACCMODE == libc::O_RDONLY),
            // Root owns /dev/null. Other devices have state that opening them again would lose.
            libc::S_IFCHR => libc::major(stat.st_rdev) == 1 && stat.st_uid == geteuid().as_raw(),
            _ => false,
        })
    };
    let named = sys::stdio().into_iter().filter(is_exposed).filter_map(|fd| Some((fd, by_name(fd)?)));
    let keep = |(fd, (path, file)): (_, (PathBuf, _))| {
        // The host's tree will open no device. A copy is made only then, because dropping one waits for every CPU.
        let is_granted = rules.decide(Access::Write, &path).rule.is_some_and(|rule| rule.effect == Effect::Device);
        let needs_copy = !is_granted && file_type(&file)? == libc::S_IFCHR;
        Ok(Exposed { fd, path, fallback: if needs_copy { View::of(&file, DEVICE)?.tree } else { file } })
    };
    named.map(keep).collect()
}

/// The terminal on stdio.
pub fn own_terminal() -> Option<OwnedFd> {
    by_name(sys::stdio().into_iter().find(|fd| isatty(fd) == Ok(true))?).map(|(_, file)| file)
}

/// Only a mount of this namespace can be copied, so the file is found again by its name.
fn by_name(fd: BorrowedFd<'_>) -> Option<(PathBuf, OwnedFd)> {
    let path = fs::read_link(link_to(fd)).ok()?;
    let file = same_file_at(fd, &path)?;
    Some((path, file))
}

fn same_file_at(fd: BorrowedFd<'_>, path: &Path) -> Option<OwnedFd> {
    let identity = |file: BorrowedFd<'_>| fstat(file).map(|stat| (stat.st_dev, stat.st_ino)).ok();
    open_exact(AT_FDCWD, path).ok().filter(|found| identity(found.as_fd()) == identity(fd))
}

pub fn link_to(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

impl Exposed {
    /// Where the command sees the file, that view's rules hold for it; where it does not, it is read-only.
    /// A file that we cannot open is not ours to change either.
    pub fn reopen(self) -> Option<Reopened> {
        let source = same_file_at(self.fd, &self.path).unwrap_or(self.fallback);
        let mode = OFlag::from_bits_truncate(fcntl(self.fd, FcntlArg::F_GETFL).ok()?) & OFlag::O_ACCMODE;
        let ours = open(&link_to(&source), mode | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
        let callers = self.fd.try_clone_to_owned().ok()?;
        copy_position(&callers, &ours);
        match self.fd.as_raw_fd() {
            0 => dup2_stdin(&ours),
            1 => dup2_stdout(&ours),
            _ => dup2_stderr(&ours),
        }
        .ok()?;
        Some(Reopened { callers, ours })
    }
}

impl Drop for Reopened {
    fn drop(&mut self) {
        copy_position(&self.ours, &self.callers);
    }
}

fn copy_position(from: &OwnedFd, to: &OwnedFd) {
    let _ = lseek(from, 0, Whence::SeekCur).and_then(|position| lseek(to, position, Whence::SeekSet));
}
