//! The calls that have no safe wrapper elsewhere. The shim has one thread until the broker starts.

use std::ffi::{CStr, OsStr, c_int, c_long, c_uint, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat, renameat2};
use nix::sched::CloneFlags;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use nix::{NixPath, Result};
use porta_plan::linux::Instruction;

use super::mounts::{link_to, open_exact};
pub use crate::sys::*;

fn raw(fd: &impl AsFd) -> c_int {
    fd.as_fd().as_raw_fd()
}

/// Whether the caller had this stdio descriptor closed.
pub fn is_stand_in(fd: impl AsFd) -> bool {
    nix::fcntl::fcntl(fd, nix::fcntl::FcntlArg::F_GETFD) == Ok(libc::FD_CLOEXEC)
}

/// Runs `child` in a copy of this process, in new namespaces if `flags` says so.
pub fn fork(flags: CloneFlags, child: impl FnOnce()) -> Result<Pid> {
    // SAFETY: with no stack and nothing shared this is fork, and with one thread no lock is held in the copy. The one fork
    // that may follow the broker's start has an empty `child`.
    match Errno::result(unsafe {
        libc::syscall(libc::SYS_clone, c_long::from(flags.bits() | libc::SIGCHLD), 0, 0, 0, 0)
    })? {
        0 => {
            child();
            // SAFETY: always sound. It skips the destructors, which belong to the parent.
            unsafe { libc::_exit(0) }
        }
        pid => Ok(Pid::from_raw(pid as c_int)),
    }
}

/// Runs `child` in a new process that borrows this one's memory and descriptors until it execs or returns.
/// It begins only once this process has left their process group, which a plain vfork could not wait for.
pub fn vfork_and_leave_group(mut child: impl FnMut()) -> Result<Pid> {
    extern "C" fn start(child: *mut libc::c_void) -> c_int {
        // SAFETY: it is the closure below, whose owner waits.
        unsafe { (*child.cast::<&mut dyn FnMut()>())() };
        127
    }
    let (has_left, is_borrowed) = (AtomicBool::new(false), AtomicI32::new(1));
    let mut child = || {
        while !has_left.load(Ordering::Acquire) {
            std::thread::yield_now();
        }
        child()
    };
    let mut child: &mut dyn FnMut() = &mut child;
    // On the heap, where only the pages that are used get touched. Freeing it would shrink the heap, which is slow.
    let stack = Box::leak(Box::<[u128; 4096]>::new_uninit());
    let (top, none) = (stack.as_mut_ptr().wrapping_add(1).cast(), std::ptr::null_mut::<libc::c_void>());
    let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
    // SAFETY: the two never work at once, so they can share this thread's locals. No signal has a handler, and the
    // child's few calls need far less than its 64 KiB of stack.
    let pid = unsafe { libc::clone(start, top, flags, (&raw mut child).cast(), none, none, is_borrowed.as_ptr()) };
    let pid = Errno::result(pid)?;
    let _ = nix::unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0));
    has_left.store(true, Ordering::Release);
    while is_borrowed.load(Ordering::Acquire) != 0 {
        // SAFETY: the word is live. The kernel clears it, and wakes us, when the child execs or ends.
        unsafe { libc::syscall(libc::SYS_futex, is_borrowed.as_ptr(), libc::FUTEX_WAIT, 1, none) };
    }
    Ok(Pid::from_raw(pid))
}

/// Waits for `work` on a new thread, which then stays. One that ended would count against `--max-procs` until some
/// unknown moment after the command had started.
pub fn on_lasting_thread<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    let (finished, result) = std::sync::mpsc::sync_channel(1);
    let work_and_stay = move || {
        let _ = finished.send(work());
        loop {
            std::thread::park();
        }
    };
    // SAFETY: only `work` borrows, and we wait until it has returned or unwound.
    unsafe { std::thread::Builder::new().spawn_unchecked(work_and_stay) }?;
    result.recv().map_err(std::io::Error::other)
}

pub fn has_children() -> bool {
    can_wait_for(Id::All)
}

pub fn is_child(pid: c_int) -> bool {
    can_wait_for(Id::Pid(Pid::from_raw(pid)))
}

fn can_wait_for(id: Id<'_>) -> bool {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    waitid(id, flags) != Err(Errno::ECHILD)
}

/// Has the kernel send this process SIGCONT whenever `socket` becomes readable.
pub fn continue_on_input(socket: impl AsFd, enabled: bool) {
    const F_SETSIG: c_int = 10;
    let owner = nix::unistd::getpid().as_raw();
    for (command, value) in
        [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGCONT), (libc::F_SETFL, c_int::from(enabled) * libc::O_ASYNC)]
    {
        // SAFETY: each of these commands takes an integer.
        unsafe { libc::fcntl(raw(&socket), command, value) };
    }
}

/// Has the kernel send this process SIGIO whenever an entry of `directory` comes, goes or is renamed.
pub fn signal_on_change(directory: impl AsFd) -> Result<()> {
    const DN_CREATE_DELETE_MULTISHOT: c_uint = 0x4 | 0x8 | 0x8000_0000;
    // SAFETY: the command takes an integer.
    Errno::result(unsafe { libc::fcntl(raw(&directory), libc::F_NOTIFY, DN_CREATE_DELETE_MULTISHOT) }).map(drop)
}

pub fn close_on_exec_beyond_stdio() -> Result<()> {
    // SAFETY: with this flag nothing is closed now.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC) }).map(drop)
}

pub fn close_beyond_stdio() -> Result<()> {
    // SAFETY: the one caller owns no descriptor, so these were all inherited, and nothing will use their numbers.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, 3, c_uint::MAX, 0) }).map(drop)
}

/// A detached copy of the mounts at and beneath `path` in `directory`. An empty path is `directory` itself.
pub fn clone_tree<P: NixPath + ?Sized>(directory: impl AsFd, path: &P) -> Result<OwnedFd> {
    let lookup = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW) as c_uint;
    let flags = lookup | libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC;
    // SAFETY: the path is a C string that outlives the call.
    let fd = path
        .with_nix_path(|path| unsafe { libc::syscall(libc::SYS_open_tree, raw(&directory), path.as_ptr(), flags) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Errno::result(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as c_int) })
}

/// Sets `MOUNT_ATTR_*` flags on a tree, and cuts it off from mounts that the host makes later.
pub fn restrict_tree(tree: impl AsFd, attributes: u64) -> Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: both pointers outlive the call, and the size is that of the structure.
    Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, raw(&tree), c"".as_ptr(), flags, &change, size) })
        .map(drop)
}

/// Mounts a detached tree on `path` in `directory`, even if that is a symlink.
pub fn attach<P: NixPath + ?Sized>(tree: impl AsFd, directory: impl AsFd, path: &P) -> Result<()> {
    let flags = libc::MOVE_MOUNT_F_EMPTY_PATH | libc::MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: both paths are C strings that outlive the call.
    let call = |path: &CStr| unsafe {
        libc::syscall(libc::SYS_move_mount, raw(&tree), c"".as_ptr(), raw(&directory), path.as_ptr(), flags)
    };
    Errno::result(path.with_nix_path(call)?).map(drop)
}

pub fn is_mount_root(file: impl AsFd) -> Result<bool> {
    // SAFETY: all zeroes is a valid `statx`.
    let mut found = unsafe { std::mem::zeroed::<libc::statx>() };
    // SAFETY: both pointers outlive the call.
    Errno::result(unsafe { libc::statx(raw(&file), c"".as_ptr(), libc::AT_EMPTY_PATH, 0, &mut found) })?;
    Ok(found.stx_attributes & libc::STATX_ATTR_MOUNT_ROOT as u64 != 0)
}

/// One of the `SIOCSIF*` requests, with its value.
pub fn set_interface(socket: impl AsFd, name: &str, request: c_ulong, value: [u8; 16]) -> Result<()> {
    let mut ifreq = [0u8; size_of::<libc::ifreq>()];
    ifreq[..name.len()].copy_from_slice(name.as_bytes());
    ifreq[libc::IFNAMSIZ..][..value.len()].copy_from_slice(&value);
    // SAFETY: these requests copy in one `ifreq`, which is that many bytes.
    Errno::result(unsafe { libc::ioctl(raw(&socket), request as _, &ifreq) }).map(drop)
}

pub fn drop_capabilities() -> Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    // This ends at the last capability, or at once for an ordinary user, whom `no_new_privs` binds as well.
    // SAFETY: no memory is involved.
    (0..64 as c_long).find(|&capability| unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) } != 0);
    // SAFETY: version 3 reads a header of two words and six words of sets, and writes to the header only.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, &mut [VERSION_3, 0], &[0u32; 6]) }).map(drop)
}

fn seccomp(program: &[Instruction], flags: c_ulong) -> Result<c_long> {
    let len = program.len().try_into().map_err(|_| Errno::E2BIG)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: `Instruction` is laid out as `sock_filter`, and the kernel only reads `len` of them.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
}

pub fn install_filter_on_all_threads(program: &[Instruction]) -> Result<()> {
    seccomp(program, libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH).map(drop)
}

/// If it `listens`, returns the descriptor on which the brokered calls arrive.
pub fn install_filter(program: &[Instruction], listens: bool) -> Result<Option<OwnedFd>> {
    let install = |flags| seccomp(program, flags);
    if !listens {
        return install(0).map(|_| None);
    }
    // From Linux 5.19, a call that the broker has begun is not interrupted, and so is never made twice.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let fd = install(listener | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(listener))?;
    // SAFETY: with that flag the result is a new descriptor, which nothing else owns.
    Ok(Some(unsafe { OwnedFd::from_raw_fd(fd as c_int) }))
}

pub fn landlock_abi() -> Result<c_long> {
    const VERSION: c_uint = 1;
    // SAFETY: with this flag the pointer is not read.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, VERSION) })
}

/// A descriptor that the next program inherits, and reads `bytes` from.
pub fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("porta-plan", MFdFlags::empty())?);
    file.write_all_at(bytes, 0).map(|()| file)
}

/// Through no symlink.
pub fn open_directory(path: &Path) -> Result<OwnedFd> {
    open_exact(AT_FDCWD, path)
}

pub fn set_mode(directory: &OwnedFd, mode: libc::mode_t) -> io::Result<()> {
    std::fs::set_permissions(link_to(directory), PermissionsExt::from_mode(mode))
}

pub fn rename_unless_taken(directory: &OwnedFd, from: &OsStr, to: &OsStr) -> Result<()> {
    match renameat2(directory, from, directory, to, RenameFlags::RENAME_NOREPLACE) {
        // NFS and some FUSE filesystems lack the flag.
        Err(Errno::EINVAL) if open_exact(directory, to).is_err() => renameat(directory, from, directory, to),
        Err(Errno::EINVAL) => Err(Errno::EEXIST),
        moved => moved,
    }
}
