//! Puts a protected name out of effect by renaming it. Nothing is deleted or overwritten.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat, renameat2};
use nix::sys::stat::fstat;
use nix::sys::termios::{FlushArg, tcflush};
use porta_layout::HELD_SUFFIX;
use porta_plan::Printable;

use super::mounts::{link_to, open_exact};
use super::processes::{self, Signals};
use super::sys;
use super::terminal::Terminal;
use crate::report::Held;
use crate::say;

const PATIENCE: Duration = Duration::from_secs(30);

/// `None` if there was nothing left to hold, as when a run beside this one was first.
pub fn hold(path: &Path) -> Option<Held> {
    let moved = open_exact(AT_FDCWD, path.parent()?).and_then(|directory| {
        let name = path.file_name().ok_or(Errno::EINVAL)?;
        match move_aside(&directory, name) {
            Err(Errno::EACCES) => with_write_permission(&directory, || move_aside(&directory, name)),
            moved => moved,
        }
    });
    let moved_to = moved.map(|name| path.with_file_name(name).to_string_lossy().into_owned());
    (moved_to != Err(Errno::ENOENT))
        .then(|| Held { path: path.to_string_lossy().into_owned(), moved_to: moved_to.ok() })
}

fn move_aside(directory: &OwnedFd, name: &OsStr) -> nix::Result<OsString> {
    for attempt in 0u64.. {
        let mut held = name.to_owned();
        held.push(if attempt == 0 { HELD_SUFFIX.to_owned() } else { format!("{HELD_SUFFIX}.{attempt}") });
        match renameat2(directory, name, directory, &*held, RenameFlags::RENAME_NOREPLACE) {
            // NFS and some FUSE filesystems lack the flag.
            Err(Errno::EINVAL) if open_exact(directory, &held).is_err() => {
                return renameat(directory, name, directory, &*held).map(|()| held);
            }
            Err(Errno::EEXIST | Errno::EINVAL) => {}
            moved => return moved.map(|()| held),
        }
    }
    Err(Errno::EEXIST)
}

/// The command may have made the directory unwritable, to keep its file in place.
fn with_write_permission<T>(directory: &OwnedFd, action: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    let (mode, path) = (fstat(directory)?.st_mode, link_to(directory));
    let _ = fs::set_permissions(&path, Permissions::from_mode(mode | 0o300));
    let result = action();
    let _ = fs::set_permissions(&path, Permissions::from_mode(mode));
    result
}

/// Who made a file cannot be told, so the user is asked. Silence, a signal and any other answer all mean "hold".
pub fn user_keeps(paths: &BTreeSet<PathBuf>, terminal: &Terminal, signals: &Signals, supervisor: &UnixStream) -> bool {
    let [stdin, stdout, _] = sys::stdio();
    if !terminal.take_unless_in_background() {
        return false;
    }
    while signals.next().is_some() {}
    let list: String = paths.iter().map(|path| format!("  {}\r\n", Printable(path))).collect();
    let question = format!(
        "porta: these appeared during the run, and can run code later:\r\n{list}Hold them, by renaming? [Y/n] "
    );
    // Nothing typed before the question answers it.
    let _ = tcflush(stdin, FlushArg::TCIFLUSH).and(nix::unistd::write(stdout, question.as_bytes()));
    let mut answer = [0; 64];
    processes::ready([stdin, signals.as_fd(), supervisor.as_fd()], Some(PATIENCE)) == [true, false, false]
        && nix::unistd::read(stdin, &mut answer)
            .is_ok_and(|length| matches!(answer[..length].trim_ascii(), b"n" | b"N" | b"no"))
}

pub fn announce(held: &[Held]) {
    for Held { path, moved_to } in held {
        match moved_to {
            Some(to) => say(format_args!(
                "held {} as {}: it appeared during the run. If it is yours, move it back",
                Printable(path),
                Printable(to)
            )),
            None => say(format_args!(
                "COULD NOT HOLD {}: it appeared during the run and is in effect. Read it now",
                Printable(path)
            )),
        }
    }
}
