//! The system calls that are refused, and why. Constants are spelt out because plans are made on any host.

use porta_plan::linux::{Answer, Arch, Condition, Errno, OTHER_CALLS, Refusal};

use super::{Lowering, abi, brokered};

#[rustfmt::skip]
const FORBIDDEN: &[&str] = &[
    // Into other processes.
    "pidfd_getfd", "process_vm_readv", "process_vm_writev", "ptrace",
    // Changing the mounts, or going round them.
    "fsconfig", "fsmount", "fsopen", "fspick", "mount", "mount_setattr", "move_mount", "open_by_handle_at",
    "open_tree", "open_tree_attr", "pivot_root", "umount2",
    // A new namespace brings capabilities back. Chromium needs EPERM here to carry on without.
    "setns", "unshare",
    // Wide doors into the kernel.
    "bpf", "perf_event_open", "userfaultfd",
    // The user's keyrings, and the kernel's log.
    "add_key", "keyctl", "request_key", "syslog",
    // Replacing the kernel's code.
    "delete_module", "finit_module", "init_module", "kexec_file_load", "kexec_load",
];

/// A filter cannot read what these are asked to do. They seem absent, so that callers fall back to calls that it can.
const OPAQUE: &[&str] = &["clone3", "io_uring_enter", "io_uring_register", "io_uring_setup"];

pub const CLONE_NEW_ANY: u32 = 0x7e02_0000;
pub const CLONE_THREAD: u32 = 0x1_0000;
const AT_EMPTY_PATH: u32 = 0x1000;
const TIOCSTI: u32 = 0x5412;
const TIOCLINUX: u32 = 0x541c;
const MSG_FASTOPEN: u32 = 0x2000_0000;
pub const O_TRUNC: u32 = 0o1000;
pub const O_ACCMODE: u32 = 3;

pub const AF_UNIX: u32 = 1;
const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;
const AF_NETLINK: u32 = 16;
const NETLINK_ROUTE: u32 = 0;
const SOCK_TYPE_MASK: u32 = 0xf;
const SOCK_STREAM: u32 = 1;
pub const SOCK_DGRAM: u32 = 2;
pub const SOCK_RAW: u32 = 3;
const SOCK_PACKET: u32 = 10;
const IPPROTO_TCP: u32 = 6;
const IPPROTO_UDP: u32 = 17;

pub const fn is(argument: u8, value: u32) -> Condition {
    Condition { argument, mask: u32::MAX, equal: true, value }
}

pub const fn is_not(argument: u8, value: u32) -> Condition {
    Condition { equal: false, ..is(argument, value) }
}

pub const fn has_any(argument: u8, bits: u32) -> Condition {
    Condition { mask: bits, ..is_not(argument, 0) }
}

pub const fn of_type(kind: u32) -> Condition {
    Condition { mask: SOCK_TYPE_MASK, ..is(1, kind) }
}

#[derive(Default)]
pub struct Refusals(Vec<Refusal>);

impl Refusals {
    pub fn add(&mut self, syscall: &'static str, when: &[Condition], answer: impl Into<Answer>) {
        self.0.push(Refusal { syscall: syscall.into(), when: when.to_vec(), answer: answer.into() });
    }

    /// By name, and in their order for each.
    pub fn sorted(mut self) -> Vec<Refusal> {
        self.0.sort_by(|a, b| (a.syscall == OTHER_CALLS, &a.syscall).cmp(&(b.syscall == OTHER_CALLS, &b.syscall)));
        self.0
    }
}

pub fn refusals(lowering: Lowering<'_>, arch: Arch) -> Vec<Refusal> {
    let mut list = Refusals::default();
    if lowering.duties().is_some_and(|duties| duties.explains) {
        // The broker refuses these too, and can say so.
        ["clone", "unshare"].iter().for_each(|name| list.add(name, &[has_any(0, CLONE_NEW_ANY)], Answer::Broker));
    }
    FORBIDDEN.iter().for_each(|name| list.add(name, &[], Errno::EPERM));
    OPAQUE.iter().for_each(|name| list.add(name, &[], Errno::ENOSYS));
    list.add("clone", &[has_any(0, CLONE_NEW_ANY)], Errno::EPERM);
    // With ENOSYS, fexecve goes through /proc instead.
    list.add("execveat", &[has_any(4, AT_EMPTY_PATH)], Errno::ENOSYS);
    // Typing into the user's terminal.
    list.add("ioctl", &[is(1, TIOCSTI)], Errno::EPERM);
    list.add("ioctl", &[is(1, TIOCLINUX)], Errno::EPERM);
    // Sharing a user id is enough for this, and an init with no descriptors left could not clean up.
    if lowering.namespaces || !lowering.may_use_broker {
        list.add("prlimit64", &[if lowering.namespaces { is(0, 1) } else { is_not(0, 0) }], Errno::EPERM);
    }
    sockets(lowering, &mut list);
    if (!lowering.namespaces || lowering.brokers_writes()) && lowering.abi < abi::TRUNCATE {
        truncation(lowering, arch, &mut list);
    }
    // Last, so that the broker sees only what nothing above refuses.
    if let Some(duties) = lowering.duties() {
        brokered::add(lowering, duties, arch, &mut list);
    }
    list.sorted()
}

pub fn for_proxy(lowering: Lowering<'_>, arch: Arch) -> Vec<Refusal> {
    let mut list = Refusals(refusals(lowering, arch));
    let legacy: &[_] = if arch == Arch::X86_64 { &["chmod", "fork", "vfork"] } else { &[] };
    // New programs and processes, and what Landlock leaves open on files.
    for name in ["execve", "execveat", "fchmod", "fchmodat", "fchmodat2"].iter().chain(legacy) {
        list.add(name, &[], Errno::EPERM);
    }
    list.add("clone", &[Condition { mask: CLONE_THREAD, ..is(0, 0) }], Errno::EPERM);
    list.sorted()
}

fn sockets(lowering: Lowering<'_>, list: &mut Refusals) {
    let not_of_type = |kind| Condition { equal: false, ..of_type(kind) };
    let [not_unix, not_netlink] = [AF_UNIX, AF_NETLINK].map(|family| is_not(0, family));
    // Tools that log to the audit socket carry on only if it seems not to exist.
    list.add("socket", &[is(0, AF_NETLINK), is_not(2, NETLINK_ROUTE)], Errno::EPROTONOSUPPORT);

    let mut refuse = |when: &[Condition], errno| list.add("socket", &[&[not_unix, not_netlink], when].concat(), errno);
    if lowering.shares_loopback() && !lowering.may_use_broker {
        return refuse(&[], Errno::EPERM);
    }
    // Packet sockets, vsock and every other family: no namespace or Landlock rule holds them all.
    refuse(&[is_not(0, AF_INET), is_not(0, AF_INET6)], Errno::EPERM);
    if !lowering.has_port_rules() && !lowering.shares_loopback() {
        refuse(&[of_type(SOCK_RAW)], Errno::EPERM);
        return refuse(&[of_type(SOCK_PACKET)], Errno::EPERM);
    }

    // Landlock's port rules see plain TCP, and from ABI 10 plain UDP. MPTCP, SCTP, SMC and ICMP would pass them by.
    refuse(&[of_type(SOCK_STREAM), is_not(2, 0), is_not(2, IPPROTO_TCP)], Errno::EPROTONOSUPPORT);
    if lowering.abi >= abi::UDP && lowering.has_port_rules() {
        refuse(&[of_type(SOCK_DGRAM), is_not(2, 0), is_not(2, IPPROTO_UDP)], Errno::EPERM);
        refuse(&[not_of_type(SOCK_STREAM), not_of_type(SOCK_DGRAM)], Errno::EPERM);
    } else {
        refuse(&[not_of_type(SOCK_STREAM)], Errno::EPERM);
    }
    // Fast Open connects without connect(), which some kernels' Landlock misses. This is what "turned off" answers.
    for (syscall, flags) in [("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)] {
        list.add(syscall, &[has_any(flags, MSG_FASTOPEN)], Errno::EOPNOTSUPP);
    }
}

/// With no read-only mount and no Landlock right for it, these empty a file without opening it for writing.
fn truncation(lowering: Lowering<'_>, arch: Arch, list: &mut Refusals) {
    if !lowering.may_use_broker {
        list.add("truncate", &[], Errno::EPERM);
        list.add("openat2", &[], Errno::ENOSYS);
    }
    let opens = [("openat", 2)].into_iter().chain((arch == Arch::X86_64).then_some(("open", 1)));
    for (syscall, flags) in opens {
        for mode in [0, O_ACCMODE] {
            list.add(syscall, &[Condition { mask: O_TRUNC | O_ACCMODE, ..is(flags, O_TRUNC | mode) }], Errno::EPERM);
        }
    }
}
