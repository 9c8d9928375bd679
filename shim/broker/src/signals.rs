//! Calls that act on another process by its number, where no namespace keeps the host's out of reach.
//! The number is in a register, so it cannot change after the check.

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};

use crate::caller::{Caller, is_in_run, processes_of_run};
use crate::{Answer, Reply, sys};

/// `None` if the call is not one of these.
pub fn answer(caller: &Caller) -> Option<Answer> {
    let target = match caller.syscall {
        libc::SYS_kill if caller.int(0) <= 0 => return Some(signal_many(caller)),
        libc::SYS_fcntl => caller.int(2).saturating_abs(),
        libc::SYS_setpriority | libc::SYS_ioprio_set => caller.int(1),
        libc::SYS_kill
        | libc::SYS_tkill
        | libc::SYS_tgkill
        | libc::SYS_rt_sigqueueinfo
        | libc::SYS_rt_tgsigqueueinfo
        | libc::SYS_prlimit64
        | libc::SYS_sched_setaffinity
        | libc::SYS_sched_setattr
        | libc::SYS_sched_setparam
        | libc::SYS_sched_setscheduler => caller.int(0),
        _ => return None,
    };
    Some(match () {
        () if target == caller.thread || is_in_run(target) => Ok(Reply::Continue),
        () if sys::kill(target, 0) == Err(Errno::ESRCH) => Err(Errno::ESRCH),
        () => Err(Errno::EPERM),
    })
}

/// A group, or everyone: only those of them that belong to the run.
fn signal_many(caller: &Caller) -> Answer {
    let (own, group_of) = (caller.process()?, |pid| getpgid(Some(Pid::from_raw(pid))));
    let group = if caller.int(0) == 0 { group_of(own)? } else { Pid::from_raw(caller.int(0).saturating_neg()) };
    let is_meant = |&pid: &i32| if caller.int(0) == -1 { pid != own } else { group_of(pid) == Ok(group) };
    let mut targets: Vec<_> = processes_of_run().into_iter().filter(is_meant).collect();
    // The caller last, since it may die of it.
    targets.sort_by_key(|&pid| pid == own);
    targets
        .into_iter()
        .map(|pid| sys::kill(pid, caller.int(1)))
        .reduce(Result::or)
        .unwrap_or(Err(Errno::ESRCH))
        .map(|()| Reply::Done)
}
