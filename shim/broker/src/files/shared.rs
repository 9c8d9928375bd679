//! /proc, /dev/pts and /dev/shm where they are the host's. The command gets its own part of each, and no other.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::sys::stat::{Mode, fstat};
use porta_exec::brokering::{Assignment, link_to, open_exact};
use porta_plan::{Effect, Fresh};

use super::Files;
use super::open::perform;
use crate::caller::{Caller, is_in_run};
use crate::locate::{Entry, owner_in_proc};
use crate::{Answer, Reply, sys};

#[derive(Default)]
pub struct Own {
    /// Held open, because a terminal's number goes to someone else once it is closed.
    terminals: BTreeMap<PathBuf, OwnedFd>,
}

fn is_in(fresh: Fresh, path: &Path, assignment: &Assignment) -> bool {
    let rules = &assignment.rules;
    rules.view(path).is_some_and(|view| view.effect == Effect::Fresh(fresh)) && rules.closing(path).is_none()
}

impl Own {
    pub fn owns(&self, path: &Path, assignment: &Assignment) -> bool {
        self.terminal(path).is_some() || assignment.findings.is_made(path)
    }

    fn terminal(&self, path: &Path) -> Option<&OwnedFd> {
        self.terminals.get(path).filter(|terminal| fstat(terminal).is_ok_and(|stat| stat.st_nlink > 0))
    }

    /// `None` outside /dev/shm. There, what the run has made is its own, and so is any name that is free at the top.
    pub fn may_change(&self, entry: &Entry, assignment: &Assignment) -> Option<nix::Result<()>> {
        is_in(Fresh::Shm, &entry.path, assignment).then(|| {
            let is_free = entry.stat().is_err() && entry.path.parent() == Some("/dev/shm".as_ref());
            (is_free || self.owns(&entry.path, assignment)).then_some(()).ok_or(Errno::EACCES)
        })
    }

    pub fn note_made(&self, entry: &Entry, assignment: &Assignment) {
        if assignment.duties.host
            && entry.path.parent() == Some("/dev/shm".as_ref())
            && is_in(Fresh::Shm, &entry.path, assignment)
        {
            assignment.findings.note_made(&entry.path);
        }
    }
}

impl Files<'_> {
    /// `None` if the entry is in none of the three.
    pub(super) fn open_shared(&mut self, caller: &Caller, entry: &Entry, flags: OFlag, mode: u32) -> Option<Answer> {
        let assignment = self.assignment;
        let is_read = !flags.intersects(OFlag::O_ACCMODE | OFlag::O_CREAT | OFlag::O_TRUNC);
        let perform = |flags| {
            let copy = Entry {
                directory: entry.directory.try_clone().map_err(|_| Errno::EMFILE)?,
                path: entry.path.clone(),
                ..*entry
            };
            perform(caller, copy, flags, mode)
        };
        if is_in(Fresh::Proc, &entry.path, assignment) {
            // Asked after the directory was opened, so a process that takes over the number gains nothing.
            let pid = owner_in_proc(&entry.path);
            let is_link = entry.stat().is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFLNK);
            return Some(if is_read && !is_link && pid.is_none_or(is_in_run) {
                perform(flags)
            } else {
                Ok(Reply::Continue)
            });
        }
        if entry.path == Path::new("/dev/ptmx") || entry.path == Path::new("/dev/pts/ptmx") {
            return Some(perform(flags).inspect(|reply| self.note_terminal(reply)));
        }
        if let Some(terminal) = self.own.terminal(&entry.path) {
            let ours = (flags | OFlag::O_NOCTTY | OFlag::O_CLOEXEC) - OFlag::O_NOFOLLOW - OFlag::O_CREAT;
            let opened = open(&link_to(terminal), ours, Mode::empty());
            return Some(
                opened.map(|file| Reply::Descriptor { file, closes_on_exec: flags.contains(OFlag::O_CLOEXEC) }),
            );
        }
        if is_in(Fresh::Pts, &entry.path, assignment) {
            return Some(Ok(Reply::Continue));
        }
        if is_read && assignment.published.contains(&entry.path) {
            return Some(perform(flags));
        }
        Some(self.own.may_change(entry, assignment)?.and_then(|()| {
            // If the host takes the name first, it is not ours.
            let is_new = !self.own.owns(&entry.path, assignment);
            if is_new && !flags.contains(OFlag::O_CREAT) {
                return Err(Errno::ENOENT);
            }
            perform(if is_new { flags | OFlag::O_EXCL } else { flags })
                .inspect(|_| self.own.note_made(entry, assignment))
        }))
    }

    fn note_terminal(&mut self, reply: &Reply) {
        let Reply::Descriptor { file, .. } = reply else { return };
        if let Ok(path) = sys::terminal_number(file).map(|number| PathBuf::from(format!("/dev/pts/{number}"))) {
            self.own.terminals.extend(open_exact(AT_FDCWD, &path).map(|terminal| (path, terminal)));
        }
    }
}
