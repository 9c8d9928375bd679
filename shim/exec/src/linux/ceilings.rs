//! Ceilings on CPU time, processes, file size and memory: placing them, and telling which one ended a run.

use std::collections::BTreeMap;

use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use porta_plan::Limit;

use super::cgroup::Cgroup;
use super::{Mode, sys};
use crate::report::Report;
use crate::{Context, limits};

pub struct Ceilings<'a> {
    limits: &'a BTreeMap<Limit, u32>,
    cgroup: Option<&'a Cgroup>,
    /// The caller's. Init raises its own, since it holds a descriptor for each mount.
    open_files: (u64, u64),
    /// Init's, which count towards the ceiling on processes.
    own_threads: u64,
}

impl<'a> Ceilings<'a> {
    pub(super) fn prepare(
        limits: &'a BTreeMap<Limit, u32>,
        cgroup: Option<&'a Cgroup>,
        mode: Mode<'_>,
        has_broker: bool,
    ) -> Result<Self, String> {
        if limits.contains_key(&Limit::MaxProcs) {
            if !mode.has_namespaces() {
                return Err(
                    "--max-procs needs a user namespace to count the run's processes alone, and the host refuses one"
                        .into(),
                );
            }
            if can_fork_within(1) {
                return Err(
                    "--max-procs cannot hold, because the kernel exempts root from it; run as another user".into()
                );
            }
        }
        let open_files = getrlimit(Resource::RLIMIT_NOFILE).context(|| "cannot read the limit on open files")?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, open_files.1, open_files.1);
        Ok(Self { limits, cgroup, open_files, own_threads: if has_broker { 3 } else { 1 } })
    }

    /// In the command's process, before it execs.
    pub fn apply(&self) -> Result<(), String> {
        self.cgroup.map(Cgroup::join).transpose()?;
        limits::apply(self.limits, self.own_threads)
    }

    /// Last of all, since init's descriptors may lie beyond the caller's limit.
    pub fn restore_open_files(&self) -> Result<(), String> {
        setrlimit(Resource::RLIMIT_NOFILE, self.open_files.0, self.open_files.1)
            .context(|| "cannot restore the limit on open files")
    }

    /// Called as soon as the command has ended, while its children are still there to be counted.
    pub fn blame(&self, report: Report, cpu_seconds: f64) -> Report {
        if self.cgroup.is_some_and(Cgroup::ran_out) {
            return report.at_limit(Limit::MaxMemoryMb, libc::SIGKILL);
        }
        let report = limits::blame(self.limits, report, cpu_seconds);
        // This ceiling kills nothing and leaves no trace. All that can be seen is that the run failed while at it.
        let is_at = |&max: &u32| !can_fork_within(u64::from(max) + self.own_threads - 1);
        match report.exit_code != 0 && report.limit.is_none() && self.limits.get(&Limit::MaxProcs).is_some_and(is_at) {
            true => Report { limit: Some(Limit::MaxProcs), ..report },
            false => report,
        }
    }
}

/// Asks the kernel, which alone knows who is exempt and how many are counted.
fn can_fork_within(processes: u64) -> bool {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NPROC) else { return true };
    let _ = setrlimit(Resource::RLIMIT_NPROC, processes.min(hard), hard);
    let child = sys::fork(CloneFlags::empty(), || {});
    let _ = setrlimit(Resource::RLIMIT_NPROC, soft, hard);
    child.map(|child| sys::wait(child.as_raw(), 0)).is_ok()
}
