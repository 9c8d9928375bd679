//! The calls that have no safe wrapper elsewhere, and that every platform has.

use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::Result;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::Pid;

/// Takes over a descriptor that the process was started with.
pub fn adopt(fd: c_int) -> Result<File> {
    // SAFETY: this only duplicates; it fails if `fd` is not open.
    let copy = Errno::result(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the copy is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}

pub fn stdio() -> [BorrowedFd<'static>; 3] {
    // SAFETY: `entry!` makes sure that these are open, and they are only ever replaced.
    [0, 1, 2].map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
}

/// Returns only on failure.
pub fn execve(program: &CStr, arguments: &[CString], env: &[CString]) -> Errno {
    let Err(errno) = nix::unistd::execve(program, arguments, env);
    errno
}

/// A clone that ends with no signal is a child too.
#[cfg(target_os = "linux")]
const ANY_CHILD: c_int = libc::__WALL;
#[cfg(target_os = "macos")]
const ANY_CHILD: c_int = 0;

pub enum Status {
    Exited(u8),
    Killed(c_int),
    Stopped(c_int),
    Continued,
}

/// `wait4`, with the CPU seconds that the child used. nix's cannot return a real-time signal.
pub fn wait(pid: c_int, flags: c_int) -> Result<Option<(Pid, Status, f64)>> {
    // SAFETY: all zeroes is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live values of the right type.
    let pid = Errno::result(unsafe { libc::wait4(pid, &mut status, flags | ANY_CHILD, &mut usage) })?;
    let status = match status {
        _ if libc::WIFEXITED(status) => Status::Exited(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFCONTINUED(status) => Status::Continued,
        _ if libc::WIFSTOPPED(status) => Status::Stopped(libc::WSTOPSIG(status)),
        _ => Status::Killed(libc::WTERMSIG(status)),
    };
    let seconds = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    Ok((pid != 0).then(|| (Pid::from_raw(pid), status, seconds[0] + seconds[1])))
}

/// `kill` for any signal number. The target may have gone, so failure is not news.
pub fn kill(pid: c_int, signal: c_int) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(pid, signal) };
}

/// Sets a signal to be ignored or to its default, and says whether it was ignored.
pub fn set_ignored(signal: c_int, ignored: bool) -> bool {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) == libc::SIG_IGN }
}

/// Receives `bytes`, and the descriptor that was sent with them, if one was. The receiver starts no program afterwards.
pub fn receive_descriptor(socket: impl AsFd, bytes: IoSliceMut<'_>) -> Result<Option<OwnedFd>> {
    let (mut space, mut bytes) = (nix::cmsg_space!(c_int), [bytes]);
    let message = recvmsg::<()>(socket.as_fd().as_raw_fd(), &mut bytes, Some(&mut space), MsgFlags::empty())?;
    let fd = message.cmsgs()?.find_map(|control| {
        if let ControlMessageOwned::ScmRights(fds) = control { fds.first().copied() } else { None }
    });
    // SAFETY: the kernel has just made the descriptor, so nothing else owns it.
    Ok(fd.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }))
}

/// Faults in the heap that the next `bytes` of allocations will take. One call costs half as much as a fault a page.
pub fn warm_heap(bytes: usize) {
    let _spare = Vec::<u8>::with_capacity(bytes);
    #[cfg(target_os = "linux")]
    {
        let skipped = _spare.as_ptr().align_offset(4096).min(bytes);
        let start = _spare.as_ptr().wrapping_add(skipped);
        // SAFETY: the range lies within the vector's capacity, and this advice changes no byte. Old kernels refuse it.
        unsafe { libc::madvise(start.cast_mut().cast(), bytes - skipped, libc::MADV_POPULATE_WRITE) };
    }
}
