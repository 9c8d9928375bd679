//! The only system calls of a WASM guest that has no directory and no network. None names a path, an address or another
//! process, so whatever broke out of wasmtime would hold its own memory and stdio, and nothing else.

use porta_plan::Policy;
use porta_plan::linux::{Answer, Condition, Errno, OTHER_CALLS, Refusal};
use porta_plan::wasm::Capability;

use super::syscalls::{CLONE_NEW_ANY, CLONE_THREAD, O_ACCMODE, O_TRUNC, Refusals, is};

#[rustfmt::skip]
const ALLOWED: &[&str] = &[
    // Stdio.
    "close", "read", "readv", "write", "writev",
    // Memory. On aarch64, new code needs the barrier.
    "brk", "madvise", "membarrier", "mmap", "mprotect", "mremap", "munmap",
    // Traps.
    "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sigaltstack",
    // Threads.
    "exit", "exit_group", "gettid", "rseq", "sched_yield", "set_robust_list",
    // Chance, and a sleep that was stopped.
    "getrandom", "restart_syscall",
];
const ON_A_CLOCK: [&str; 3] = ["clock_getres", "clock_gettime", "clock_nanosleep"];
/// A negative clock is another process's time, or a descriptor's.
const NEGATIVE: u32 = 1 << 31;
/// `FUTEX_WAIT`, `FUTEX_WAKE` and `FUTEX_WAIT_BITSET`. Some of the others name a thread anywhere on the host.
const FUTEX_COMMANDS: [u32; 3] = [0, 1, 9];
const FUTEX_COMMAND_MASK: u32 = 0x7f;
/// `TCGETS` and `TCGETS2`.
const READ_TERMINAL_SETTINGS: [u32; 2] = [0x5401, 0x802c_542a];

pub fn fits(policy: &Policy) -> bool {
    let has_mounts = policy.files.iter().any(|rule| rule.effect.is_mount());
    policy.wasm.as_ref().is_some_and(|wasm| !(wasm.has(Capability::Net) || (wasm.has_files() && has_mounts)))
}

pub fn running() -> Vec<Refusal> {
    allowed().sorted()
}

/// wasmtime opens compiled code by its path.
pub fn loading() -> Vec<Refusal> {
    let mut list = allowed();
    list.add("openat", &[Condition { mask: O_ACCMODE | O_TRUNC, ..is(2, 0) }], Answer::Allow);
    ["fstat", "newfstatat", "seccomp", "statx"].iter().for_each(|name| list.add(name, &[], Answer::Allow));
    list.sorted()
}

fn allowed() -> Refusals {
    let mut list = Refusals::default();
    // On this answer, libraries fall back.
    list.add(OTHER_CALLS, &[], Errno::ENOSYS);
    ALLOWED.iter().for_each(|name| list.add(name, &[], Answer::Allow));
    ON_A_CLOCK.iter().for_each(|name| list.add(name, &[Condition { mask: NEGATIVE, ..is(0, 0) }], Answer::Allow));
    for command in FUTEX_COMMANDS {
        list.add("futex", &[Condition { mask: FUTEX_COMMAND_MASK, ..is(1, command) }], Answer::Allow);
    }
    list.add("clone", &[Condition { mask: CLONE_THREAD | CLONE_NEW_ANY, ..is(0, CLONE_THREAD) }], Answer::Allow);
    // Whether stdio is a terminal, and how many processors there are.
    READ_TERMINAL_SETTINGS.iter().for_each(|&request| list.add("ioctl", &[is(1, request)], Answer::Allow));
    list.add("sched_getaffinity", &[is(0, 0)], Answer::Allow);
    list
}
