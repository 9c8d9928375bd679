//! Opening. Landlock checks every open, so whatever is not ours to do may continue.

use std::ffi::c_int;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open, openat};
use nix::sys::stat::Mode;
use porta_exec::brokering::{link_to, open_exact};
use porta_plan::{Access, Effect, Fresh};

use super::{Files, Right};
use crate::caller::Caller;
use crate::explain::{self, may};
use crate::locate::{At, Entry, climbs};
use crate::{Answer, Reply};

impl Files<'_> {
    pub(super) fn open(&mut self, caller: &Caller, at: At, flags: c_int, mode: u32) -> Answer {
        let (assignment, flags) = (self.assignment, OFlag::from_bits_retain(flags));
        let writes = flags.intersects(OFlag::O_ACCMODE | OFlag::O_CREAT | OFlag::O_TRUNC);
        let leave_to_kernel = |errno| if self.is_landlock_stale { Err(errno) } else { Ok(Reply::Continue) };
        let path = match caller.absolute(at) {
            Ok(path) => path,
            Err(errno) => return leave_to_kernel(errno),
        };
        // Most opens are of libraries and sources, in directories that Landlock grants whole.
        if !writes
            && !assignment.duties.explains
            && !self.is_landlock_stale
            && !climbs(&path)
            && assignment.granted.is_readable(&path)
        {
            return Ok(Reply::Continue);
        }
        let ends_in_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let follows = !flags.contains(OFlag::O_NOFOLLOW) && !flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let entry = match caller.entry(path.clone(), follows || ends_in_slash) {
            Ok(entry) => entry,
            Err(errno) => return self.unreachable(&path, errno, writes).or_else(leave_to_kernel),
        };
        if assignment.duties.host
            && let Some(answer) = self.open_shared(caller, &entry, flags, mode)
        {
            return answer;
        }
        if entry.must_be_directory && flags.contains(OFlag::O_CREAT) {
            // That always fails, and the kernel knows best how.
            return Ok(Reply::Continue);
        }
        if !writes {
            return self.open_to_read(caller, entry, flags);
        }
        // An unnamed file is made in the directory that is named.
        let written = if flags.contains(OFlag::O_TMPFILE) { entry.path.join("#") } else { entry.path.clone() };
        let would_work = || match entry.stat() {
            Ok(_) => !flags.contains(OFlag::O_EXCL) && may(Access::Write, &entry.path) && !self.is_stdio(&entry),
            Err(_) => {
                flags.contains(OFlag::O_CREAT) && entry.path.parent().is_some_and(|parent| may(Access::Write, parent))
            }
        };
        match self.may_write(&written, false, would_work) {
            Ok(Right::Broker) => perform(caller, entry, flags, mode),
            // Landlock refuses too, with the right errno, unless the caller gave the file as stdio.
            Ok(Right::Kernel) | Err(_) => Ok(Reply::Continue),
        }
    }

    fn open_to_read(&self, caller: &Caller, entry: Entry, flags: OFlag) -> Answer {
        let assignment = self.assignment;
        let allowed = self.may_read(&entry);
        if !assignment.duties.host {
            return Ok(Reply::Continue);
        }
        // Not left to Landlock, whose rule stays with a directory that the host renames to a closed name.
        if self.folded.closing(&super::fold(&entry.path)).is_some() && !self.is_stdio(&entry) {
            return Err(entry.stat().err().unwrap_or(Errno::EACCES));
        }
        let view = assignment.rules.view(&entry.path).map(|view| view.effect);
        let is_device = matches!(view, Some(Effect::Device | Effect::Fresh(Fresh::Dev)));
        let granted = &assignment.granted;
        let is_granted = || granted.is_readable(&entry.path) || entry.stat().is_ok_and(|stat| granted.has_inode(stat));
        if allowed && !is_device && (self.is_landlock_stale || !is_granted()) {
            return perform(caller, entry, flags, 0);
        }
        Ok(Reply::Continue)
    }

    /// The caller's own files, which Landlock lets the command open again.
    fn is_stdio(&self, entry: &Entry) -> bool {
        let identity = |stat: libc::stat| (stat.st_dev, stat.st_ino);
        entry.path.starts_with("/proc")
            || entry.path == std::path::Path::new("/dev/console")
            || entry.stat().is_ok_and(|stat| self.assignment.stdio.contains(&identity(stat)))
    }

    fn may_read(&self, entry: &Entry) -> bool {
        let verdict = self.assignment.rules.decide(Access::Read, &entry.path);
        if !verdict.allowed && self.assignment.duties.explains {
            let is_covered =
                !self.assignment.duties.host && verdict.rule.is_some_and(|rule| rule.effect == Effect::Close);
            let would_work =
                if is_covered { entry.stat().err() != Some(Errno::ENOENT) } else { may(Access::Read, &entry.path) };
            if would_work && !self.is_stdio(entry) {
                explain::file(self.assignment, Access::Read, &entry.path, verdict.rule);
            }
        }
        verdict.allowed
    }

    pub(super) fn note_execution(&self, caller: &Caller, at: At) -> Answer {
        let _ = caller.absolute(at).and_then(|path| caller.entry(path, true)).map(|entry| self.may_read(&entry));
        Ok(Reply::Continue)
    }

    /// A path cannot be followed into a covered directory, and that is a refusal too.
    pub(super) fn unreachable<T>(&self, path: &std::path::Path, errno: Errno, writes: bool) -> nix::Result<T> {
        if let Some(rule) = self.assignment.rules.closing(path).filter(|_| errno == Errno::EACCES) {
            explain::file(self.assignment, if writes { Access::Write } else { Access::Read }, path, Some(rule));
        }
        Err(errno)
    }
}

/// Opens the entry itself. A symlink that has been put there since is an error.
pub(super) fn perform(caller: &Caller, entry: Entry, flags: OFlag, mode: u32) -> Answer {
    let closes_on_exec = flags.contains(OFlag::O_CLOEXEC);
    if flags.contains(OFlag::O_TMPFILE) || flags.contains(OFlag::O_CREAT) {
        caller.lend_umask()?;
    }
    caller.is_still_waiting()?;
    let ours = flags
        | OFlag::O_CLOEXEC
        | OFlag::O_NOCTTY
        | if entry.must_be_directory { OFlag::O_DIRECTORY } else { OFlag::empty() };
    let reply = move |file: OwnedFd| Reply::Descriptor { file, closes_on_exec };
    let open_entry =
        |flags| openat(&entry.directory, entry.name(), flags | OFlag::O_NOFOLLOW, Mode::from_bits_truncate(mode));
    // Neither of these can open a pipe or a device.
    if ours.contains(OFlag::O_CREAT | OFlag::O_EXCL) || ours.contains(OFlag::O_DIRECTORY) {
        return open_entry(ours).map(reply);
    }
    match entry.stat().map(|stat| stat.st_mode & libc::S_IFMT) {
        Ok(libc::S_IFIFO) if !flags.contains(OFlag::O_NONBLOCK) => {
            let pipe = open_exact(&entry.directory, entry.name())?;
            Ok(Reply::Later(Box::new(move || {
                open(&link_to(&pipe), ours - OFlag::O_CREAT - OFlag::O_NOFOLLOW, Mode::empty()).map(reply)
            })))
        }
        // A device in a mount is no more the command's here than where mounts are `nodev`.
        Ok(libc::S_IFBLK | libc::S_IFCHR) if !entry.path.starts_with("/dev") => Err(Errno::EACCES),
        _ => {
            // Never blocking, in case it has become a pipe.
            let file = open_entry(ours | OFlag::O_NONBLOCK)?;
            fcntl(&file, FcntlArg::F_SETFL(flags))?;
            Ok(reply(file))
        }
    }
}
