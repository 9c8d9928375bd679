//! The system calls that go to the broker, and those that would go round it.

use porta_plan::linux::{Answer, Arch, Condition, Duties, Errno};

use super::syscalls::{AF_UNIX, O_ACCMODE, O_TRUNC, Refusals, SOCK_DGRAM, SOCK_RAW, has_any, is, is_not, of_type};
use super::{Lowering, abi};

const O_CREAT: u32 = 0o100;
const O_PATH: u32 = 0o1000_0000;
const PR_SET_DUMPABLE: u32 = 4;
const F_SETOWN: u32 = 8;
const F_SETOWN_EX: u32 = 15;
const SOL_SOCKET: u32 = 1;
const SO_REUSEPORT: u32 = 15;
const IPPROTO_IPV6: u32 = 41;
/// `IPV6_2292RTHDR`, `IPV6_2292PKTOPTIONS` and `IPV6_RTHDR`.
const IPV6_ROUTES: [u32; 3] = [5, 6, 57];
/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`, `FS_IOC_SETVERSION` and `FS_IOC_ENABLE_VERITY`.
const FILE_FLAG_IOCTLS: [u32; 4] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685];
/// `FIOSETOWN` and `SIOCSPGRP`.
const OWNER_IOCTLS: [u32; 2] = [0x8901, 0x8902];

/// Each list is the calls of every architecture, then x86_64's older ones.
const ENTRIES: [&str; 2] = [
    "linkat mkdirat mknodat renameat renameat2 symlinkat truncate unlinkat",
    "creat link mkdir mknod rename rmdir symlink unlink",
];
const METADATA: [&str; 2] = [
    "fchmod fchmodat fchown fchownat fremovexattr fsetxattr lremovexattr lsetxattr removexattr setxattr utimensat",
    "chmod chown futimesat lchown utime utimes",
];
/// Newer spellings of those. Callers fall back.
const NEWER_METADATA: &str = "fchmodat2 file_setattr removexattrat setxattrat";
/// With no IPC namespace, these reach the host's objects.
const IPC: &str = "mq_open mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmget";
const ON_A_PROCESS: &str = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler";
const SIGNALS: &str = "kill rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill";

pub fn add(lowering: Lowering<'_>, duties: Duties, arch: Arch, list: &mut Refusals) {
    let on_this_arch =
        |[all, older]: [&'static str; 2]| all.split(' ').chain(older.split(' ').filter(move |_| arch == Arch::X86_64));
    // The broker could no longer read such a process's arguments. Nothing in the run can read them either way.
    list.add("prctl", &[is(0, PR_SET_DUMPABLE), is(1, 0)], Answer::Pretend);

    if duties.writes {
        // A sandbox inside would take itself for confined, while we went on writing for it.
        list.add("landlock_create_ruleset", &[], Errno::ENOSYS);
    }
    if duties.writes || duties.explains {
        // Its flags lie in memory, where a filter cannot see them.
        list.add("openat2", &[], Errno::ENOSYS);
        for (name, flags) in [("openat", 2)].into_iter().chain((arch == Arch::X86_64).then_some(("open", 1))) {
            let opens = Condition { mask: O_PATH, ..is(flags, 0) };
            let writes = (!duties.host && !duties.explains).then_some(has_any(flags, O_ACCMODE | O_CREAT | O_TRUNC));
            list.add(name, &[opens].into_iter().chain(writes).collect::<Vec<_>>(), Answer::Broker);
        }
        on_this_arch(ENTRIES).for_each(|name| list.add(name, &[], Answer::Broker));
    }
    if duties.host || duties.explains {
        on_this_arch(METADATA).for_each(|name| list.add(name, &[], Answer::Broker));
    }
    if duties.explains {
        list.add("execve", &[], Answer::Broker);
    }
    if duties.host {
        NEWER_METADATA.split(' ').chain(IPC.split(' ')).for_each(|name| list.add(name, &[], Errno::ENOSYS));
        FILE_FLAG_IOCTLS.iter().for_each(|&request| list.add("ioctl", &[is(1, request)], Errno::EOPNOTSUPP));
        other_processes(lowering, list);
    }
    sockets(lowering, duties, list);
}

fn other_processes(lowering: Lowering<'_>, list: &mut Refusals) {
    ON_A_PROCESS.split(' ').for_each(|name| list.add(name, &[is_not(0, 0)], Answer::Broker));
    for (name, one_process) in [("setpriority", 0), ("ioprio_set", 1)] {
        list.add(name, &[is_not(0, one_process)], Errno::EPERM);
        list.add(name, &[is_not(1, 0)], Answer::Broker);
    }
    if lowering.abi < abi::SCOPES {
        SIGNALS.split(' ').for_each(|name| list.add(name, &[], Answer::Broker));
        list.add("pidfd_send_signal", &[], Errno::ENOSYS);
        // A file's owner is sent a signal when it is ready.
        list.add("fcntl", &[is(1, F_SETOWN), is_not(2, 0)], Answer::Broker);
        list.add("fcntl", &[is(1, F_SETOWN_EX)], Errno::EPERM);
        OWNER_IOCTLS.iter().for_each(|&request| list.add("ioctl", &[is(1, request)], Errno::EPERM));
    }
}

fn sockets(lowering: Lowering<'_>, duties: Duties, list: &mut Refusals) {
    if lowering.broker_closes_sockets() {
        // These can send to any address without connecting. For this family, "raw" means the same.
        for (name, kind) in ["socket", "socketpair"].into_iter().flat_map(|name| [(name, SOCK_DGRAM), (name, SOCK_RAW)])
        {
            list.add(name, &[is(0, AF_UNIX), of_type(kind)], Errno::EPERM);
        }
    }
    if lowering.shares_loopback() {
        ["accept", "accept4"].iter().for_each(|name| list.add(name, &[], Answer::Broker));
        // The first would let the run share a port with a server of the host, and the others lead off the machine.
        list.add("setsockopt", &[is(1, SOL_SOCKET), is(2, SO_REUSEPORT)], Answer::Pretend);
        IPV6_ROUTES
            .iter()
            .for_each(|&option| list.add("setsockopt", &[is(1, IPPROTO_IPV6), is(2, option)], Errno::EPERM));
    }
    let only_unix = Vec::from_iter((!duties.network).then_some(is(0, AF_UNIX)));
    list.add("socket", &only_unix, Answer::Broker);
    ["bind", "connect", "listen"].iter().for_each(|name| list.add(name, &[], Answer::Broker));
}
