//! A policy lowered for Linux: the mount list, the Landlock ruleset and the BPF program.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{FileRule, Gap, Lookup, Place};

/// The newest Landlock ABI that adds something a plan uses.
pub const NEWEST_ABI: u8 = 10;
/// In a filter, each call that nothing else answers. Without it, they are allowed.
pub const OTHER_CALLS: &str = "other-calls";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Linux {
    pub arch: Arch,
    /// The plan runs on this ABI and every newer one.
    pub landlock_abi: u8,
    pub namespaces: Vec<Namespace>,
    /// Laid over a read-only copy of the host's mounts: views first, parents before children, then what guards them.
    pub mounts: Vec<FileRule>,
    /// Also cover the user's runtime directory, and each socket that is bound at launch.
    pub hide_bound_sockets: bool,
    pub with_namespaces: Confinement,
    /// Where the host refuses them, the broker stands in.
    pub without_namespaces: Confinement,
    /// The last resort, if every gap that it opens is accepted.
    pub without_broker: Confinement,
    /// What `porta-proxy` applies to itself once it has its secrets.
    pub proxy: Option<Confinement>,
    pub seal: Option<Seal>,
}

/// What `porta-wasm` applies to itself, for a guest with no directory and no network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    /// Where no other sandbox is around it. The guest's compiled code is added to the paths.
    pub loading: Confinement,
    pub running: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arch {
    X86_64,
    Aarch64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Namespace {
    User,
    Mount,
    Pid,
    Ipc,
    Network,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Confinement {
    /// The gaps that are known before launch. Those that depend on where paths lead are found at launch.
    pub gaps: BTreeSet<Gap>,
    pub landlock: Ruleset,
    pub seccomp: Filter,
    pub broker: Option<Broker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broker {
    pub duties: Duties,
    /// The broker's own, which bounds what a fault in it could give. The command's lies inside it.
    pub landlock: Ruleset,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Duties {
    /// Writes in mounts that hold something guarded.
    pub writes: bool,
    /// What namespaces would do: reads beside closed paths, modes and times, /proc, terminals, /dev/shm and signals.
    pub host: bool,
    /// Every socket, and not only Unix ones.
    pub network: bool,
    pub explains: bool,
}

/// Rights are the kernel's own bits; see [`rights`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ruleset {
    pub handled_fs: u64,
    pub handled_net: u64,
    pub scopes: u64,
    pub paths: Vec<PathGrant>,
    pub ports: Vec<PortGrant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PathGrant {
    pub place: Place,
    pub lookup: Lookup,
    pub rights: u64,
    /// Granted entry by entry, so as to leave out what is unlisted beneath it and, with no mounts to cover them,
    /// closed paths and `/dev`.
    pub around_closed: bool,
    /// If anything beneath it is guarded, it is granted for reading only, and the broker does the writing.
    pub unless_guarded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortGrant {
    pub port: u16,
    pub rights: u64,
}

/// The bits of `linux/landlock.h`.
pub mod rights {
    pub const EXECUTE: u64 = 1 << 0;
    pub const WRITE_FILE: u64 = 1 << 1;
    pub const READ_FILE: u64 = 1 << 2;
    pub const READ_DIR: u64 = 1 << 3;
    pub const REMOVE: u64 = 1 << 4 | 1 << 5;
    pub const MAKE_DEVICE: u64 = 1 << 6 | 1 << 11;
    /// Directories, files, sockets, pipes and symlinks.
    pub const MAKE: u64 = 1 << 7 | 1 << 8 | 1 << 9 | 1 << 10 | 1 << 12;
    pub const REFER: u64 = 1 << 13;
    pub const TRUNCATE: u64 = 1 << 14;
    pub const IOCTL_DEV: u64 = 1 << 15;
    pub const RESOLVE_UNIX: u64 = 1 << 16;

    pub const READ: u64 = EXECUTE | READ_FILE | READ_DIR;
    pub const WRITE: u64 = READ | WRITE_FILE | REMOVE | MAKE | REFER | TRUNCATE;
    pub const DEVICE: u64 = READ_FILE | READ_DIR | WRITE_FILE | TRUNCATE | IOCTL_DEV;
    /// The only rights that the kernel takes on anything but a directory.
    pub const ON_FILES: u64 = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX;

    pub const BIND_TCP: u64 = 1 << 0;
    pub const CONNECT_TCP: u64 = 1 << 1;
    pub const BIND_UDP: u64 = 1 << 2;
    pub const SEND_UDP: u64 = 1 << 3;

    pub const SCOPE_ABSTRACT_SOCKETS: u64 = 1 << 0;
    pub const SCOPE_SIGNALS: u64 = 1 << 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    /// What the program does, for people. For each call, the first refusal that matches answers.
    pub refusals: Vec<Refusal>,
    pub program: Vec<Instruction>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Refusal {
    pub syscall: Cow<'static, str>,
    /// All of these must hold.
    pub when: Vec<Condition>,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Fail(Errno),
    /// It succeeds, and does nothing.
    Pretend,
    Broker,
    Allow,
}

impl From<Errno> for Answer {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

/// A test of the low 32 bits of one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Condition {
    pub argument: u8,
    pub mask: u32,
    pub equal: bool,
    pub value: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Errno {
    EPERM = 1,
    ENOSYS = 38,
    EPROTONOSUPPORT = 93,
    EOPNOTSUPP = 95,
}

/// The kernel's `struct sock_filter`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Instruction {
    pub code: u16,
    pub jt: u8,
    pub jf: u8,
    pub k: u32,
}
