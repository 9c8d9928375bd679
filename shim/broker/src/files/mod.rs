//! Calls on files. Landlock grants a directory whole or not at all, so in a mount that holds anything guarded the
//! command has no right to write, and what the policy allows there is done here.

mod calls;
mod entries;
mod metadata;
mod open;
mod shared;

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::lstat;
use porta_exec::brokering::Assignment;
use porta_plan::{Access, Effect, Fresh, Rule, Rules};

use crate::caller::Caller;
use crate::{Answer, Reply, explain};
use calls::Call;

pub struct Files<'a> {
    assignment: &'a Assignment,
    /// The guards as they are now, with their case folded, because on some filesystems `.ENVRC` is `.envrc`.
    folded: Rules,
    /// The host has renamed something that Landlock grants to a closed path, so reads are no longer left to Landlock.
    is_landlock_stale: bool,
    own: shared::Own,
}

/// Who decides a write.
#[derive(PartialEq)]
enum Right {
    /// Landlock has the whole answer.
    Kernel,
    Broker,
}

impl<'a> Files<'a> {
    pub fn new(assignment: &'a Assignment) -> Self {
        Self { assignment, folded: folded(&assignment.rules), is_landlock_stale: false, own: shared::Own::default() }
    }

    /// `None` if the call is not about files.
    pub fn answer(&mut self, caller: &Caller) -> Option<Answer> {
        if let Some(rules) = self.assignment.findings.take_refreshed() {
            self.folded = folded(&rules);
            let mut closed =
                rules.iter().filter(|rule| rule.effect == Effect::Close).flat_map(|rule| rule.path.ancestors());
            let is_granted = |path| lstat(path).is_ok_and(|stat| self.assignment.granted.has_inode(stat));
            self.is_landlock_stale |= self.assignment.duties.host && closed.any(is_granted);
        }
        let answer = match Call::of(caller)? {
            Call::Open { at, flags, mode } => self.open(caller, at, flags, mode),
            Call::Execute { at } => self.note_execution(caller, at),
            Call::Make { at, what } => self.make(caller, at, what),
            Call::Remove { at, flags } => self.remove(caller, at, flags),
            Call::Rename { from, to, flags } => self.rename(caller, from, to, flags),
            Call::Link { from, to, flags } => self.link(caller, from, to, flags),
            Call::Change { at, flags, change } => self.change(caller, at, flags, change),
        };
        // When it only explains, the broker changes no outcome.
        Some(if self.assignment.duties.writes { answer } else { Ok(Reply::Continue) })
    }

    /// Checks a write to `path`. To `replace` is to put something there that leads elsewhere, or to move it away.
    /// `would_work` says whether it is worth telling the user of a refusal.
    fn may_write(&self, path: &Path, replace: bool, would_work: impl FnOnce() -> bool) -> nix::Result<Right> {
        let Assignment { rules, duties, granted, .. } = self.assignment;
        let verdict = rules.decide(Access::Write, path);
        let is_in_mount = verdict.rule.is_some_and(|rule| {
            matches!(rule.effect, Effect::Write | Effect::Fresh(Fresh::Tmp))
                || (rule.effect == Effect::Fresh(Fresh::Shm) && !duties.host)
        });
        let refusing = if !verdict.allowed {
            Some(verdict.rule)
        } else if !is_in_mount || path.parent().is_some_and(|parent| granted.is_writable(parent)) {
            return Ok(Right::Kernel);
        } else {
            self.guard_at(&fold(path), replace).map(Some)
        };
        let Some(rule) = refusing else { return Ok(if duties.writes { Right::Broker } else { Right::Kernel }) };
        if (duties.writes || !verdict.allowed) && would_work() {
            explain::file(self.assignment, Access::Write, path, rule);
        }
        Err(Errno::EACCES)
    }

    fn guard_at(&self, folded: &Path, replace: bool) -> Option<&Rule> {
        let verdict = self.folded.decide(Access::Write, folded);
        let is_root = verdict.rule.filter(|rule| rule.path == folded);
        let pinning = replace.then(|| is_root.or_else(|| self.folded.beneath(folded).next())).flatten();
        verdict.rule.filter(|_| !verdict.allowed).or(pinning)
    }
}

fn folded(rules: &Rules) -> Rules {
    let guards = rules.iter().filter(|rule| {
        matches!(rule.effect, Effect::Protect | Effect::Close | Effect::ReadOnly | Effect::Write | Effect::Read)
    });
    Rules::new(guards.map(|rule| Rule { path: fold(&rule.path), ..rule.clone() }).collect())
}

fn fold(path: &Path) -> PathBuf {
    match path.to_str() {
        Some(text) if !text.is_ascii() => text.to_uppercase().to_lowercase().into(),
        _ => path.as_os_str().to_ascii_lowercase().into(),
    }
}
