//! The calls that have no safe wrapper elsewhere.

use std::ffi::{CStr, c_int, c_ulong};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::{NixPath, Result};

/// `argument` must be the type that `request` names.
unsafe fn ioctl<T>(fd: &impl AsFd, request: c_ulong, argument: *mut T) -> Result<c_int> {
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request as _, argument) })
}

fn owned(fd: libc::c_long) -> Result<OwnedFd> {
    // SAFETY: each caller passes what a call that makes a new descriptor has just returned.
    Errno::result(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

/// Both ways: us when a call arrives, and the caller when it is answered. Before Linux 6.6 this does nothing.
pub fn wake_on_same_processor(listener: impl AsFd, enabled: bool) {
    const SET_FLAGS: c_ulong = 0x4008_2104;
    // SAFETY: this request takes its flags by value.
    let _ = unsafe { ioctl(&listener, SET_FLAGS, std::ptr::without_provenance_mut::<u8>(enabled.into())) };
}

pub fn receive(listener: impl AsFd) -> Result<libc::seccomp_notif> {
    // SAFETY: all zeroes is valid, and is what the kernel demands.
    let mut notification = unsafe { std::mem::zeroed::<libc::seccomp_notif>() };
    // SAFETY: the request fills one `seccomp_notif`.
    unsafe { ioctl(&listener, libc::SECCOMP_IOCTL_NOTIF_RECV as _, &mut notification) }.map(|_| notification)
}

pub fn has_no_callers(listener: impl AsFd) -> bool {
    poll(&mut [PollFd::new(listener.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

pub fn is_waiting(listener: impl AsFd, mut id: u64) -> bool {
    // SAFETY: the request reads one `u64`.
    unsafe { ioctl(&listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID as _, &mut id) }.is_ok()
}

/// A caller that has gone needs no answer.
fn send(listener: impl AsFd, mut response: libc::seccomp_notif_resp) {
    // SAFETY: the request reads one `seccomp_notif_resp`.
    let _ = unsafe { ioctl(&listener, libc::SECCOMP_IOCTL_NOTIF_SEND as _, &mut response) };
}

pub fn respond(listener: impl AsFd, id: u64, result: Result<i64>) {
    let error = result.err().map_or(0, |errno| -(errno as i32));
    send(listener, libc::seccomp_notif_resp { id, val: result.unwrap_or(0), error, flags: 0 });
}

pub fn let_continue(listener: impl AsFd, id: u64) {
    send(
        listener,
        libc::seccomp_notif_resp { id, val: 0, error: 0, flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 },
    );
}

pub fn respond_with_descriptor(listener: impl AsFd, id: u64, file: OwnedFd, closes_on_exec: bool) {
    let (srcfd, newfd_flags) =
        (file.as_raw_fd().cast_unsigned(), if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 });
    let add = |flags| {
        let mut request = libc::seccomp_notif_addfd { id, flags, srcfd, newfd: 0, newfd_flags };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        unsafe { ioctl(&listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD as _, &mut request) }
    };
    // A file cannot be executed while anyone has it open for writing, so our copy must be gone before the caller wakes.
    let is_read_only = fcntl(&file, FcntlArg::F_GETFL).is_ok_and(|flags| flags & libc::O_ACCMODE == libc::O_RDONLY);
    // Adding and answering in one step needs Linux 5.14.
    if !is_read_only || add(libc::SECCOMP_ADDFD_FLAG_SEND as u32).is_err() {
        let added = add(0);
        drop(file);
        respond(&listener, id, added.map(i64::from));
    }
}

/// Ends the call as a signal would: it fails with EINTR or starts again, as the handler asks.
pub fn interrupt(listener: impl AsFd, id: u64) {
    const ERESTARTSYS: c_int = 512;
    send(listener, libc::seccomp_notif_resp { id, val: 0, error: -ERESTARTSYS, flags: 0 });
}

/// Makes `signal` end a blocking call, and do nothing else.
pub fn interrupt_with(signal: Signal) -> Result<()> {
    extern "C" fn nothing(_: c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { sigaction(signal, &SigAction::new(SigHandler::Handler(nothing), SaFlags::empty(), SigSet::empty())) }
        .map(drop)
}

/// A copy of another process's descriptor. Docker refuses this.
pub fn copy_descriptor(process: c_int, fd: c_int) -> Result<OwnedFd> {
    // SAFETY: neither call touches memory.
    let process = owned(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) })?;
    // SAFETY: as above.
    owned(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0) })
}

pub fn socket(family: c_int, kind: c_int, protocol: c_int) -> Result<OwnedFd> {
    // SAFETY: no memory is involved.
    owned(unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol) }.into())
}

/// With an address as the command wrote it.
pub fn bind(socket: impl AsFd, address: &[u8]) -> Result<()> {
    // SAFETY: the kernel copies no more than the given length.
    Errno::result(unsafe { libc::bind(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as _) })
        .map(drop)
}

pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<()> {
    // SAFETY: as in `bind`.
    Errno::result(unsafe { libc::connect(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as _) })
        .map(drop)
}

/// Also the peer's address, as the kernel wrote it.
pub fn accept(listener: impl AsFd, flags: c_int) -> Result<(OwnedFd, Vec<u8>)> {
    let mut peer = [0; size_of::<libc::sockaddr_storage>()];
    let (fd, mut length) = (listener.as_fd().as_raw_fd(), peer.len() as libc::socklen_t);
    // SAFETY: the kernel writes no more than `length` bytes.
    let accepted = unsafe { libc::accept4(fd, peer.as_mut_ptr().cast(), &mut length, flags | libc::SOCK_CLOEXEC) };
    Ok((owned(accepted.into())?, peer[..peer.len().min(length as usize)].to_vec()))
}

/// A number that the kernel gives to no other socket.
pub fn cookie(socket: impl AsFd) -> Result<u64> {
    let (fd, mut cookie, mut length) = (socket.as_fd().as_raw_fd(), 0u64, size_of::<u64>() as libc::socklen_t);
    // SAFETY: as in `accept`.
    let got = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_COOKIE, (&raw mut cookie).cast(), &mut length) };
    Errno::result(got).map(|_| cookie)
}

/// With no value, removes the attribute.
pub fn set_attribute(path: &Path, name: &CStr, value: Option<(&[u8], c_int)>) -> Result<()> {
    // SAFETY: both strings and the value outlive the call, and the length is the value's.
    let call = |path: &CStr| unsafe {
        match value {
            Some((value, flags)) => {
                libc::setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), flags)
            }
            None => libc::removexattr(path.as_ptr(), name.as_ptr()),
        }
    };
    Errno::result(path.with_nix_path(call)?).map(drop)
}

pub fn terminal_number(master: impl AsFd) -> Result<u32> {
    let mut number = 0u32;
    // SAFETY: the request fills one `unsigned int`.
    unsafe { ioctl(&master, libc::TIOCGPTN as _, &mut number) }.map(|_| number)
}

pub fn kill(pid: c_int, signal: c_int) -> Result<()> {
    // SAFETY: no memory is involved.
    Errno::result(unsafe { libc::kill(pid, signal) }).map(drop)
}
