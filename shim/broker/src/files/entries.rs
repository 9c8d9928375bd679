//! Making, removing, renaming and linking directory entries.

use std::ffi::{OsStr, c_int};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, RenameFlags, renameat2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{UnlinkatFlags, linkat, symlinkat, unlinkat};
use porta_exec::brokering::link_to;
use porta_plan::Access;

use super::calls::Made;
use super::{Files, Right};
use crate::caller::Caller;
use crate::explain::may;
use crate::locate::{At, Entry};
use crate::{Answer, Reply, done};

/// What a call does to an entry.
#[derive(Clone, Copy)]
enum Change {
    Make,
    Unlink,
    RemoveDirectory,
    MoveFrom,
    MoveTo,
}

impl Change {
    /// The kernel's answer to a path that ends in `.` or `..`, or that is `/`.
    fn errno_for(self, last: Option<&[u8]>) -> Errno {
        match (self, last) {
            (Self::Make, _) => Errno::EEXIST,
            (Self::Unlink, _) => Errno::EISDIR,
            (Self::RemoveDirectory, Some(b".")) => Errno::EINVAL,
            (Self::RemoveDirectory, Some(_)) => Errno::ENOTEMPTY,
            _ => Errno::EBUSY,
        }
    }
}

impl Files<'_> {
    fn changed_entry(&self, caller: &Caller, at: At, change: Change, replace: bool) -> nix::Result<(Entry, Right)> {
        let path = caller.absolute(at)?;
        let last = path.as_os_str().as_bytes().split(|&byte| byte == b'/').rfind(|name| !name.is_empty());
        if matches!(last, None | Some(b"." | b"..")) {
            return Err(change.errno_for(last));
        }
        let entry = caller.entry(path.clone(), false).or_else(|errno| self.unreachable(&path, errno, true))?;
        if self.assignment.duties.host
            && let Some(right) = self.own.may_change(&entry, self.assignment)
        {
            return right.map(|()| (entry, Right::Broker));
        }
        // The errors that come before a permission check are what `mkdir -p` and `rm -f` go by.
        let natural = || match (change, entry.stat()) {
            (Change::Make, Ok(_)) => Some(Errno::EEXIST),
            (Change::Unlink | Change::RemoveDirectory | Change::MoveFrom, Err(errno)) => Some(errno),
            _ => None,
        };
        let would_work = || natural().is_none() && entry.path.parent().is_some_and(|parent| may(Access::Write, parent));
        let right = self.may_write(&entry.path, replace, would_work).map_err(|errno| natural().unwrap_or(errno))?;
        Ok((entry, right))
    }

    pub(super) fn make(&mut self, caller: &Caller, at: At, what: Made) -> Answer {
        let (entry, Right::Broker) =
            self.changed_entry(caller, at, Change::Make, matches!(what, Made::Symlink { .. }))?
        else {
            return Ok(Reply::Continue);
        };
        let name = entry.name_as_written();
        let ready = || caller.lend_umask().and_then(|()| caller.is_still_waiting());
        match what {
            Made::Directory { mode } => {
                ready().and_then(|()| mkdirat(&entry.directory, &*name, Mode::from_bits_truncate(mode)))
            }
            Made::Node { mode } => ready().and_then(|()| {
                mknodat(
                    &entry.directory,
                    &*name,
                    SFlag::from_bits_retain(mode & libc::S_IFMT),
                    Mode::from_bits_truncate(mode),
                    0,
                )
            }),
            Made::Symlink { target } => {
                let target = caller.string(target)?;
                caller.is_still_waiting().and_then(|()| symlinkat(OsStr::from_bytes(&target), &entry.directory, &*name))
            }
        }?;
        self.own.note_made(&entry, self.assignment);
        Ok(Reply::Done)
    }

    pub(super) fn remove(&self, caller: &Caller, at: At, flags: c_int) -> Answer {
        let (kind, change) = match flags {
            0 => (UnlinkatFlags::NoRemoveDir, Change::Unlink),
            libc::AT_REMOVEDIR => (UnlinkatFlags::RemoveDir, Change::RemoveDirectory),
            _ => return Err(Errno::EINVAL),
        };
        let (entry, Right::Broker) = self.changed_entry(caller, at, change, false)? else {
            return Ok(Reply::Continue);
        };
        // The mount itself lies in a directory that the command may not write.
        self.may_write(entry.path.parent().unwrap_or(&entry.path), false, || false)?;
        done(unlinkat(&entry.directory, &*entry.name_as_written(), kind))
    }

    pub(super) fn rename(&mut self, caller: &Caller, from: At, to: At, flags: u32) -> Answer {
        let (from, from_right) = self.changed_entry(caller, from, Change::MoveFrom, true)?;
        let (to, to_right) = self.changed_entry(caller, to, Change::MoveTo, true)?;
        if (from_right, to_right) == (Right::Kernel, Right::Kernel) {
            return Ok(Reply::Continue);
        }
        let flags = RenameFlags::from_bits(flags).ok_or(Errno::EINVAL)?;
        renameat2(&from.directory, &*from.name_as_written(), &to.directory, &*to.name_as_written(), flags)?;
        self.own.note_made(&to, self.assignment);
        Ok(Reply::Done)
    }

    pub(super) fn link(&mut self, caller: &Caller, from: At, to: At, flags: c_int) -> Answer {
        let from = caller.object(from, flags & libc::AT_SYMLINK_FOLLOW != 0, flags & libc::AT_EMPTY_PATH != 0)?;
        let (to, to_right) = self.changed_entry(caller, to, Change::Make, true)?;
        // A second name would make it writable. Between mounts this is EXDEV too, on which programs copy instead.
        let from_right = match self.own.owns(&from.path, self.assignment) {
            true => Right::Broker,
            false if from.path.starts_with("/dev") && self.assignment.duties.host => return Err(Errno::EXDEV),
            false => self.may_write(&from.path, false, || false).map_err(|_| Errno::EXDEV)?,
        };
        if (from_right, to_right) == (Right::Kernel, Right::Kernel) {
            return Ok(Reply::Continue);
        }
        linkat(AT_FDCWD, &link_to(&from.file), &to.directory, to.name(), AtFlags::AT_SYMLINK_FOLLOW)?;
        self.own.note_made(&to, self.assignment);
        Ok(Reply::Done)
    }
}
