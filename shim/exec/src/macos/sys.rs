//! The calls that have no safe wrapper elsewhere. The shim has one thread.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl, open};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::sys::socket::{setsockopt, sockopt};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{ForkResult, Pid};
use nix::{NixPath, Result};
use porta_plan::Printable;

unsafe extern "C" {
    fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
    static SANDBOX_CHECK_NO_REPORT: c_int;
}

/// Confines the whole process, and all that it starts.
pub fn apply_profile(profile: &str) -> std::result::Result<(), String> {
    let (profile, mut error) = (CString::new(profile).map_err(|error| error.to_string())?, ptr::null_mut());
    // SAFETY: with no flag, the first argument is the profile's text, which outlives the call.
    if unsafe { sandbox_init(profile.as_ptr(), 0, &mut error) } == 0 {
        return Ok(());
    }
    // SAFETY: on failure it is null or a C string, which is never freed.
    let cause = if error.is_null() { c"" } else { unsafe { CStr::from_ptr(error) } }.to_string_lossy();
    Err(format!("cannot load the profile, as happens inside another sandbox: {}", Printable(&*cause)))
}

/// Whether the process's profile allows this Mach service. `None` if the kernel does not say.
pub fn may_look_up(pid: Pid, name: &CStr) -> Option<bool> {
    const GLOBAL_NAME: c_int = 2;
    // SAFETY: this filter takes one C string, and the flag is a constant of the library.
    match unsafe {
        sandbox_check(pid.as_raw(), c"mach-lookup".as_ptr(), GLOBAL_NAME | SANDBOX_CHECK_NO_REPORT, name.as_ptr())
    } {
        0 => Some(true),
        1 => Some(false),
        _ => None,
    }
}

pub fn all_processes() -> Vec<Pid> {
    // More than the kernel has numbers for.
    let mut pids = vec![0 as libc::pid_t; 100_000];
    // SAFETY: the size is that of the buffer.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&*pids) as c_int) };
    pids.into_iter().take(count.max(0) as usize).filter(|&pid| pid > 1).map(Pid::from_raw).collect()
}

/// In bytes, as Activity Monitor counts memory.
pub fn footprint(pid: Pid) -> u64 {
    // SAFETY: all zeroes is valid, and is the answer for a process that has gone.
    let mut usage = unsafe { std::mem::zeroed::<libc::rusage_info_v0>() };
    // SAFETY: this flavour fills that structure.
    unsafe { libc::proc_pid_rusage(pid.as_raw(), libc::RUSAGE_INFO_V0, (&raw mut usage).cast()) };
    usage.ri_phys_footprint
}

pub fn fork(child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: with one thread, no lock is held in the copy.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            child();
            // SAFETY: always sound. It skips the destructors, which belong to the parent.
            unsafe { libc::_exit(0) }
        }
    }
}

pub fn close_on_exec(fd: c_int) {
    // SAFETY: nothing is closed now, and it fails if `fd` is not open.
    unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`.
    let mut action = unsafe { std::mem::zeroed::<libc::sigaction>() };
    // SAFETY: with no new action, this only reads.
    unsafe { libc::sigaction(signal as c_int, ptr::null(), &mut action) };
    action.sa_sigaction == libc::SIG_IGN
}

/// Each then puts two bytes on the socket: its number, and whether a process sent it.
pub fn catch_signals(signals: impl Iterator<Item = Signal>) -> io::Result<UnixStream> {
    static SOCKET: AtomicI32 = AtomicI32::new(-1);
    extern "C" fn note(signal: c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let errno = Errno::last_raw();
        // SAFETY: the kernel passes a valid `info`, and `write` may be called in a handler.
        unsafe {
            libc::write(
                SOCKET.load(Ordering::Relaxed),
                [signal as u8, ((*info).si_pid() != 0).into()].as_ptr().cast(),
                2,
            )
        };
        Errno::set_raw(errno);
    }
    let (ours, handlers) = UnixStream::pair()?;
    ours.set_nonblocking(true).and(handlers.set_nonblocking(true))?;
    SOCKET.store(handlers.into_raw_fd(), Ordering::Relaxed);
    for signal in signals {
        // SAFETY: the handler does nothing that a handler may not.
        unsafe {
            sigaction(signal, &SigAction::new(SigHandler::SigAction(note), SaFlags::SA_RESTART, SigSet::empty()))
        }?;
    }
    // The caller may have it blocked, and we would never learn of the command's end.
    Ok(SigSet::from(Signal::SIGCHLD).thread_unblock().map(|()| ours)?)
}

/// A descriptor that the next program inherits, and reads `bytes` from. They may be secret, so they touch no disk.
pub fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let (mut writer, reader) = UnixStream::pair()?;
    setsockopt(&writer, sockopt::SndBuf, &(bytes.len() + 4096))?;
    setsockopt(&reader, sockopt::RcvBuf, &(bytes.len() + 4096))?;
    writer.set_nonblocking(true).and_then(|()| writer.write_all(bytes))?;
    fcntl(&reader, FcntlArg::F_SETFD(FdFlag::empty()))?;
    Ok(OwnedFd::from(reader).into())
}

/// Through no symlink.
pub fn open_directory(path: &Path) -> Result<OwnedFd> {
    open(path, OFlag::from_bits_retain(libc::O_SEARCH | libc::O_NOFOLLOW_ANY | libc::O_CLOEXEC), Mode::empty())
}

pub fn set_mode(directory: &OwnedFd, mode: libc::mode_t) -> Result<()> {
    fchmod(directory, Mode::from_bits_truncate(mode))
}

pub fn rename_unless_taken(directory: &OwnedFd, from: &OsStr, to: &OsStr) -> Result<()> {
    let fd = directory.as_raw_fd();
    // SAFETY: both names are C strings that outlive the call.
    let rename =
        |from: &CStr, to: &CStr| unsafe { libc::renameatx_np(fd, from.as_ptr(), fd, to.as_ptr(), libc::RENAME_EXCL) };
    Errno::result(from.with_nix_path(|from| to.with_nix_path(|to| rename(from, to)))??).map(drop)
}
