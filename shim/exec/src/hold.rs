//! Puts a protected name out of effect by renaming it. Nothing is deleted or overwritten.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::stat::fstat;
use porta_layout::HELD_SUFFIX;
use porta_plan::Policy;

use crate::platform::sys;
use crate::report::{Held, Remedy};

/// `None` if there was nothing left to hold, as when a run beside this one was first.
pub fn hold(path: &Path, policy: &Policy) -> Option<Held> {
    let moved = sys::open_directory(path.parent()?).and_then(|directory| {
        let name = path.file_name().ok_or(Errno::EINVAL)?;
        match move_aside(&directory, name) {
            Err(Errno::EACCES) => with_write_permission(&directory, || move_aside(&directory, name)),
            moved => moved,
        }
    });
    let moved_to = moved.map(|name| path.with_file_name(name).to_string_lossy().into_owned());
    (moved_to != Err(Errno::ENOENT)).then(|| Held {
        path: path.to_string_lossy().into_owned(),
        moved_to: moved_to.ok(),
        remedy: Remedy::unprotect(policy, path),
    })
}

fn move_aside(directory: &OwnedFd, name: &OsStr) -> nix::Result<OsString> {
    for attempt in 0u64.. {
        let mut held = name.to_owned();
        held.push(if attempt == 0 { HELD_SUFFIX.to_owned() } else { format!("{HELD_SUFFIX}.{attempt}") });
        match sys::rename_unless_taken(directory, name, &held) {
            Err(Errno::EEXIST) => {}
            moved => return moved.map(|()| held),
        }
    }
    Err(Errno::EEXIST)
}

/// The command may have made the directory unwritable, to keep its file in place.
fn with_write_permission<T>(directory: &OwnedFd, action: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let mode = fstat(directory)?.st_mode;
    let _ = sys::set_mode(directory, mode | 0o300);
    let result = action();
    let _ = sys::set_mode(directory, mode);
    result
}
