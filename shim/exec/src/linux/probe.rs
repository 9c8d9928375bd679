//! What this host can enforce, found by trying.

use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::errno::Errno;
use nix::sched::CloneFlags;
use porta_plan::linux::{Instruction, Namespace};

pub use super::cgroup::is_available as has_memory_cgroup;
use super::namespaces::{self, Identity};
use super::{brokering, mounts, sys};
use crate::{Context, channel, handover};

const NESTED: &str = "Inside a porta run, its rules hold: start the command without porta, or start porta outside.";

pub fn landlock_abi() -> Result<u8, String> {
    match sys::landlock_abi() {
        Ok(abi) => Ok(abi.try_into().unwrap_or(u8::MAX)),
        Err(Errno::EOPNOTSUPP) => Err("Landlock is turned off; add `landlock` to the kernel's `lsm=` parameter".into()),
        Err(errno) => {
            Err(format!("Landlock is not available ({errno}); it needs Linux 5.13, and no filter against it. {NESTED}"))
        }
    }
}

pub(super) fn require_landlock(oldest: u8) -> Result<(), String> {
    match landlock_abi().context(|| "nothing runs without Landlock")? {
        abi if abi < oldest => Err(format!(
            "the plan needs Landlock ABI {oldest}, and this kernel has {abi}; compile it with --landlock-abi {abi}"
        )),
        _ => Ok(()),
    }
}

pub fn seccomp() -> Result<(), String> {
    try_filter(false)
}

pub fn broker() -> Result<(), String> {
    handover::sibling("porta-broker")
        .and_then(|path| path.metadata())
        .context(|| "porta-broker is not beside porta")?;
    brokering::check_host(false).and_then(|()| try_filter(true))
}

fn try_filter(listens: bool) -> Result<(), String> {
    let allow = Instruction { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    let install = || nix::sys::prctl::set_no_new_privs().and_then(|()| sys::install_filter(&[allow], listens));
    in_child(CloneFlags::empty(), || install().map(drop).context(|| "cannot apply a filter"))
}

pub fn namespaces() -> Result<(), String> {
    let (all, identity) = ([Namespace::Ipc, Namespace::Network], Identity::current());
    in_child(namespaces::flags(&all), || {
        identity.enter(&all).and_then(|()| mounts::try_out().context(|| "cannot mount"))
    })
}

/// A guess that costs no fork. The kernel finds this call invalid, but a container's filter refuses it first.
pub(super) fn filter_refuses_namespaces() -> bool {
    nix::sched::unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_PARENT) == Err(Errno::EPERM)
}

/// The setting to look at, on a host that refuses namespaces.
pub fn namespace_remedy() -> &'static str {
    let is = |file: &str, value: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(file)).is_ok_and(|text| text.trim() == value)
    };
    if std::fs::read_to_string("/proc/1/comm").is_ok_and(|name| name.starts_with("porta-")) {
        NESTED
    } else if porta_layout::is_in_container() {
        "The container's seccomp profile and its masked /proc must both allow them."
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor restricts them; `sudo porta setup` allows them for porta alone."
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "Set the sysctl kernel.unprivileged_userns_clone to 1."
    } else if is("user/max_user_namespaces", "0") {
        "Raise the sysctl user.max_user_namespaces."
    } else {
        "Run outside any other sandbox, container or chroot that forbids them."
    }
}

fn in_child(flags: CloneFlags, attempt: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    let (ours, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
    let child = sys::fork(flags, move || channel::send(&theirs, &attempt())).context(|| "cannot create them")?;
    let _ = sys::wait(child.as_raw(), 0);
    channel::receive(&ours).unwrap_or_else(|| Err("the attempt was killed".into()))
}
