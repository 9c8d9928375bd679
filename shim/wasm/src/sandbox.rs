//! Starting programs under the plan, through `porta-exec`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use porta_exec::{Context, Run, handover};
use porta_plan::wasm::{Capability, manifest_of};
use porta_plan::{Effect, Handoff, Plan};
use serde::{Deserialize, Serialize};

use crate::Outcome;
use crate::job::Job;

/// What a copy of this program is started inside for.
pub const COMPILE: &str = "inside-compile";
pub const RUN: &str = "inside-run";
pub const ANSWER: &str = "inside-answer";
pub const FETCH: &str = "inside-fetch";

/// Before each variable that is meant for the guest. Under its own name, one such as `LD_PRELOAD` would act on us.
const GUEST_PREFIX: &str = "PORTA_GUEST_";

pub type Variables = BTreeMap<OsString, OsString>;

/// In a copy inside.
pub fn guests_variables() -> Variables {
    let mut variables = Variables::new();
    for (name, value) in std::env::vars_os() {
        // The others are the proxy's, and win.
        match name.as_bytes().strip_prefix(GUEST_PREFIX.as_bytes()) {
            Some(name) => _ = variables.entry(OsStr::from_bytes(name).into()).or_insert(value),
            None => _ = variables.insert(name, value),
        }
    }
    variables
}

pub fn name_and_value(assignment: &CStr) -> Option<(OsString, OsString)> {
    let mut parts = assignment.to_bytes().splitn(2, |&byte| byte == b'=').map(|part| OsStr::from_bytes(part).into());
    parts.next().zip(parts.next())
}

#[derive(Clone)]
pub struct Sandbox {
    pub plan: Plan,
    pub roots: porta_plan::Roots,
    handoff: Handoff,
    own_path: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mount {
    pub path: PathBuf,
    pub is_writable: bool,
}

/// A `porta-exec` to start, and the file that it inherits its plan in.
pub struct Launch {
    pub command: Command,
    _plan: File,
}

impl Sandbox {
    pub fn new(run: &Run) -> Result<Self, String> {
        let (mut plan, roots) = (run.plan.clone(), &run.launch.roots);
        plan.roots.project = roots.project.clone();
        let own_path = std::env::current_exe().context(|| "cannot find porta-wasm")?;
        let manifest = run.command.first().map(|module| std::path::absolute(manifest_of(module.as_ref())));
        let steering = manifest.transpose().context(|| "cannot place the module")?.map(Into::into);
        Ok(Self { plan, roots: roots.clone(), handoff: Handoff { steering, ..run.handoff_onward() }, own_path })
    }

    pub fn bind(&self, place: &porta_plan::Place) -> PathBuf {
        self.roots.bind(place)
    }

    pub fn mounts(&self) -> impl Iterator<Item = Mount> {
        let rules = self.plan.policy.files.iter().filter(|rule| rule.effect.is_mount());
        rules.map(|rule| Mount { path: self.bind(&rule.place), is_writable: rule.effect == Effect::Write })
    }

    /// `path`, if it lies in a mount. It has no symlink in it.
    pub fn mounted(&self, path: PathBuf) -> Option<Mount> {
        let around = self.mounts().filter(|mount| path.starts_with(&mount.path));
        let innermost = around.max_by_key(|mount| mount.path.as_os_str().len())?;
        Some(Mount { path, ..innermost })
    }

    /// Keeps the caller's `--report`, `--project` and stored plan.
    pub fn become_guest(mut self, job: &Job, arguments: &[OsString]) -> Outcome {
        let words = self.own_words(RUN, Some(job), arguments)?;
        let before = std::env::args_os().skip(1).take_while(|word| word != "--");
        let all = before.chain(["--".into()]).chain(words);
        let Err(error) = handover::exec(handover::shim_for(&self.plan), &self.plan, &self.handoff, all);
        Err(format!("cannot start porta-exec: {error}"))
    }

    /// A copy of this program, in `role`.
    pub fn own_copy(mut self, role: &str, job: Option<&Job>, arguments: &[OsString]) -> Result<Launch, String> {
        let words = self.own_words(role, job, arguments)?;
        self.launch(&words, None)
    }

    fn own_words(&mut self, role: &str, job: Option<&Job>, arguments: &[OsString]) -> Result<Vec<OsString>, String> {
        let is_guest = role == RUN || role == ANSWER;
        let code = job.filter(|_| is_guest).map(|job| job.compiled.clone().unwrap_or_else(|| job.module.clone()));
        self.handoff.readable = [self.own_path.clone()].into_iter().chain(code).map(Into::into).collect();
        let variables = self.handoff.environment.iter().flatten().filter(|_| is_guest);
        let renamed = variables.filter_map(|one| CString::new([GUEST_PREFIX.as_bytes(), one.as_bytes()].concat()).ok());
        self.handoff.environment = Some(renamed.collect());
        if !job.is_some_and(|job| is_guest && job.has(Capability::FsWrite)) {
            // They may be writable for porta.exec.
            self.plan.lowering.make_mounts_read_only();
        }
        let job = job.map(Job::encode).transpose()?.map(OsString::from);
        Ok([self.own_path.clone().into(), role.into()].into_iter().chain(job).chain(arguments.to_vec()).collect())
    }

    pub fn launch(&self, words: &[impl AsRef<OsStr>], report: Option<&Path>) -> Result<Launch, String> {
        let handoff = Handoff { is_delegated: true, task: Default::default(), ..self.handoff.clone() };
        let (plan, to_plan) = handover::plan_file(&self.plan, &handoff).context(|| "cannot hand the plan over")?;
        let mut command = Command::new(self.own_path.with_file_name(handover::shim_for(&self.plan)));
        command.args(to_plan).args(report.into_iter().flat_map(|report| ["--report".as_ref(), report]));
        command.arg("--").args(words);
        Ok(Launch { command, _plan: plan })
    }
}

impl Launch {
    pub fn spawn(self) -> Result<tokio::process::Child, String> {
        tokio::process::Command::from(self.command).kill_on_drop(true).spawn().context(|| "cannot start porta-exec")
    }
}
