//! The ceilings that are rlimits: placing them, and telling which one ended a run.

use std::collections::BTreeMap;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use porta_plan::Limit;

use crate::Context;
use crate::report::Report;

type Limits = BTreeMap<Limit, u32>;

/// In the command's process, before it execs. `own_threads` are ours that count towards the ceiling on processes.
pub fn apply(limits: &Limits, own_threads: u64) -> Result<(), String> {
    for (limit, &value) in limits {
        let value = u64::from(value) + if *limit == Limit::MaxProcs { own_threads } else { 0 };
        let (resource, soft, hard) = match limit {
            // SIGXCPU first, and SIGKILL for a process that ignores it.
            Limit::MaxCpu => (Resource::RLIMIT_CPU, value, value + 1),
            #[cfg(target_os = "linux")]
            Limit::MaxProcs => (Resource::RLIMIT_NPROC, value, value),
            // It would count all of the user's processes, so it is a gap.
            #[cfg(target_os = "macos")]
            Limit::MaxProcs => continue,
            Limit::MaxFileSize => (Resource::RLIMIT_FSIZE, value << 20, value << 20),
            Limit::Timeout | Limit::MaxMemoryMb => continue,
        };
        let lowered = getrlimit(resource).and_then(|now| setrlimit(resource, soft.min(now.0), hard.min(now.1)));
        lowered.context(|| format!("cannot place --{}", limit.name()))?;
    }
    Ok(())
}

pub fn blame(limits: &Limits, report: Report, cpu_seconds: f64) -> Report {
    // A shell exits with 128 plus the signal that killed its child.
    match i32::from(report.exit_code) - 128 {
        libc::SIGXFSZ if limits.contains_key(&Limit::MaxFileSize) => report.at_limit(Limit::MaxFileSize, libc::SIGXFSZ),
        libc::SIGXCPU if limits.contains_key(&Limit::MaxCpu) => report.at_limit(Limit::MaxCpu, libc::SIGXCPU),
        libc::SIGKILL if limits.get(&Limit::MaxCpu).is_some_and(|&max| cpu_seconds >= max.into()) => {
            report.at_limit(Limit::MaxCpu, libc::SIGXCPU)
        }
        _ => report,
    }
}
