//! Modes, owners, times, attributes and lengths. Landlock checks none but the last, so none of these ever continues.

use std::ffi::{CString, c_int};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{fchownat, geteuid, truncate};
use porta_exec::brokering::link_to;
use porta_plan::{Effect, Fresh, Limit};

use super::Files;
use super::calls::Change;
use crate::caller::Caller;
use crate::locate::{At, Object};
use crate::{Answer, Reply, done, sys};

const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

impl Files<'_> {
    pub(super) fn change(&self, caller: &Caller, at: At, flags: c_int, change: Change) -> Answer {
        let object = caller.object(at, flags & libc::AT_SYMLINK_NOFOLLOW == 0, flags & libc::AT_EMPTY_PATH != 0)?;
        self.may_change(&object)?;
        if !self.assignment.duties.writes {
            return Ok(Reply::Continue);
        }
        // The link leads to the file itself, even if that is a symlink.
        let link = link_to(&object.file);
        done(match change {
            // Our own limits are not the command's.
            Change::Length(length)
                if self
                    .assignment
                    .policy
                    .limits
                    .get(&Limit::MaxFileSize)
                    .is_some_and(|&mib| length > i64::from(mib) << 20) =>
            {
                Err(Errno::EFBIG)
            }
            Change::Length(length) => truncate(&link, length),
            Change::Mode(mode) => {
                fchmodat(AT_FDCWD, &link, Mode::from_bits_truncate(mode), FchmodatFlags::FollowSymlink)
            }
            Change::Owner(user, group) => {
                fchownat(&object.file, "", Some(user.into()), Some(group.into()), AtFlags::AT_EMPTY_PATH)
            }
            Change::Times { address, nanoseconds } => {
                let [accessed, modified] = times(caller, address, nanoseconds)?;
                utimensat(AT_FDCWD, &link, &accessed, &modified, UtimensatFlags::FollowSymlink)
            }
            Change::Attribute { value: Some((_, length, _)), .. } if length > MAX_ATTRIBUTE_BYTES => Err(Errno::E2BIG),
            Change::Attribute { name, value } => {
                let name = CString::new(caller.string(name)?).map_err(|_| Errno::EINVAL)?;
                let bytes = value.map(|(address, length, _)| caller.bytes(address, length)).transpose()?;
                caller.is_still_waiting()?;
                sys::set_attribute(&link, &name, bytes.as_deref().zip(value.map(|(.., flags)| flags)))
            }
        })
    }

    fn may_change(&self, Object { file, path }: &Object) -> nix::Result<()> {
        let assignment = self.assignment;
        let stat = fstat(file)?;
        // Pipes, sockets, and files that are gone.
        if !path.is_absolute() || stat.st_nlink == 0 || self.own.owns(path, assignment) {
            return Ok(());
        }
        // Devices may be written, but are the host's.
        let view = assignment.rules.view(path).map(|view| view.effect);
        if view == Some(Effect::Device)
            || (assignment.duties.host && matches!(view, Some(Effect::Fresh(Fresh::Pts | Fresh::Shm))))
        {
            return Err(Errno::EPERM);
        }
        self.may_write(path, false, || stat.st_uid == geteuid().as_raw() && !path.starts_with("/dev")).map(drop)
    }
}

fn times(caller: &Caller, address: u64, nanoseconds: Option<i64>) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    let bytes = caller.bytes(address, if nanoseconds.is_some() { 32 } else { 16 })?;
    let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    Ok([0, 1].map(|which| match nanoseconds {
        Some(each) => TimeSpec::new(word(2 * which), word(2 * which + 1).saturating_mul(each)),
        None => TimeSpec::new(word(which), 0),
    }))
}
