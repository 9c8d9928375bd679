//! The thread that is waiting for an answer: its arguments, its memory, and its place among the run's processes.

use std::cell::Cell;
use std::ffi::c_int;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::Result;
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::{Pid, getpid};
use porta_exec::brokering::children;

use crate::sys;

const PAGE_BYTES: usize = 4096;
/// Most paths are shorter.
const FIRST_READ_BYTES: usize = 256;

#[derive(Clone)]
pub struct Caller {
    pub listener: Arc<OwnedFd>,
    pub id: u64,
    pub thread: c_int,
    pub syscall: libc::c_long,
    pub arguments: [u64; 6],
}

impl Caller {
    pub fn new(notification: libc::seccomp_notif, listener: Arc<OwnedFd>) -> Self {
        let libc::seccomp_notif { id, pid, data, .. } = notification;
        Self { listener, id, thread: pid.cast_signed(), syscall: data.nr.into(), arguments: data.args }
    }

    /// As the kernel reads an `int`.
    pub fn int(&self, argument: usize) -> c_int {
        self.arguments[argument] as c_int
    }

    /// If the thread had died, its id could have been another process's when we read from it.
    pub fn is_still_waiting(&self) -> Result<()> {
        sys::is_waiting(&*self.listener, self.id).then_some(()).ok_or(Errno::ESRCH)
    }

    pub fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address as usize, &mut bytes).map(|()| bytes)
    }

    /// Up to its NUL, and no longer than a path.
    pub fn string(&self, address: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
        while bytes.len() < libc::PATH_MAX as usize {
            let (start, at) = (bytes.len(), (address as usize).wrapping_add(bytes.len()));
            // The next page may not be mapped.
            bytes.resize(start + (PAGE_BYTES - at % PAGE_BYTES).min(FIRST_READ_BYTES.max(start)), 0);
            self.read(at, &mut bytes[start..])?;
            if let Some(end) = bytes[start..].iter().position(|&byte| byte == 0) {
                bytes.truncate(start + end);
                return Ok(bytes);
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    fn read(&self, base: usize, into: &mut [u8]) -> Result<()> {
        let len = into.len();
        let read =
            process_vm_readv(Pid::from_raw(self.thread), &mut [IoSliceMut::new(into)], &[RemoteIoVec { base, len }])?;
        (read == len).then_some(()).ok_or(Errno::EFAULT)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.is_still_waiting()?;
        let to = RemoteIoVec { base: address as usize, len: bytes.len() };
        let written = process_vm_writev(Pid::from_raw(self.thread), &[IoSlice::new(bytes)], &[to])?;
        (written == bytes.len()).then_some(()).ok_or(Errno::EFAULT)
    }

    /// The link in /proc to one of its descriptors, or with `AT_FDCWD` to its working directory.
    pub fn link_to(&self, fd: c_int) -> PathBuf {
        if fd == libc::AT_FDCWD {
            format!("/proc/{}/cwd", self.thread)
        } else {
            format!("/proc/{}/fd/{fd}", self.thread)
        }
        .into()
    }

    pub fn process(&self) -> Result<c_int> {
        status(self.thread, "Tgid", 10)
    }

    /// Whether a signal is waiting for this thread. One for the whole process goes to its first thread, if that takes it.
    pub fn has_signal(&self) -> bool {
        let mask = |field| wide_status(self.thread, field, 16).unwrap_or(0);
        let shared = if self.process() == Ok(self.thread) { mask("ShdPnd") } else { 0 };
        (mask("SigPnd") | shared) & !mask("SigBlk") != 0
    }

    /// Makes its umask ours, for the file that we are about to create. Nothing else in init creates one.
    pub fn lend_umask(&self) -> Result<()> {
        umask(Mode::from_bits_truncate(status(self.thread, "Umask", 8)?.cast_unsigned()));
        Ok(())
    }
}

fn status(pid: c_int, field: &str, radix: u32) -> Result<c_int> {
    wide_status(pid, field, radix).map(|number| number as c_int)
}

/// The first number of a line of /proc/PID/status. A newline in a process's name is escaped there.
fn wide_status(pid: c_int, field: &str, radix: u32) -> Result<u64> {
    let mut bytes = [0; 4096];
    let length = read_status(pid, &mut bytes).map_err(|_| Errno::ESRCH)?;
    let value = bytes[..length]
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"));
    value
        .and_then(|value| u64::from_str_radix(str::from_utf8(value).ok()?.split_whitespace().next()?, radix).ok())
        .ok_or(Errno::ESRCH)
}

/// The last file stays open, since a thread that creates one file creates many. Once that thread has gone, the file
/// gives an error, and never the status of another with its number.
fn read_status(pid: c_int, bytes: &mut [u8]) -> io::Result<usize> {
    thread_local!(static LAST: Cell<Option<(c_int, File)>> = const { Cell::new(None) });
    let mut read = |file: File| file.read_at(bytes, 0).inspect(|_| LAST.set(Some((pid, file))));
    let again = LAST.take().filter(|(last, _)| *last == pid).and_then(|(_, file)| read(file).ok());
    again.map_or_else(|| File::open(format!("/proc/{pid}/status")).and_then(read), Ok)
}

/// Init adopts every orphan, so the run is exactly its descendants.
pub fn is_in_run(pid: c_int) -> bool {
    let parent = |&pid: &c_int| status(pid, "PPid", 10).ok().filter(|&parent| parent > 0);
    std::iter::successors(parent(&pid), parent).any(|ancestor| ancestor == getpid().as_raw())
}

pub fn processes_of_run() -> Vec<c_int> {
    let mut found = vec![getpid().as_raw()];
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(children(pid));
        next += 1;
    }
    found.split_off(1)
}
