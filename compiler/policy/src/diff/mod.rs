//! What one policy lets the command do that another does not. `porta diff`, the lock, ceilings and trust all ask this.
//!
//! It compares meaning, by putting questions to both policies at every point where either answer can change. What
//! cannot be compared that way counts as a gain.

mod files;
mod network;
mod settings;
#[cfg(test)]
mod tests;
mod wasm;

use std::collections::{BTreeMap, BTreeSet};

use porta_plan::linux::NEWEST_ABI;
use porta_plan::{Endpoint, Lowering, Place, Plan, Platform, Policy, Roots};

use crate::resolve::Origins;
use crate::{Compiled, Notes, Subject, Target, lower, text};
pub use files::shown;

/// A policy, and what else is known of where it came from.
#[derive(Default)]
pub struct Side {
    pub policy: Policy,
    /// Where each rule was written; or, for a side that was read from a plan's text, its `file:line` there.
    origins: Origins,
    pub(crate) lines: BTreeMap<Subject, String>,
    pub landlock_abi: Option<u8>,
    /// What a stored plan refuses on every host, as lines. Another version of porta may have made it.
    pub(crate) stored_calls: Option<Vec<String>>,
    literal_secrets: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Area {
    Files,
    ProtectedNames,
    Sockets,
    Devices,
    Hosts,
    Ports,
    Proxy,
    Credentials,
    /// The caller's variables, and files of them outside the project.
    Environment,
    Capabilities,
    /// The command, its arguments, and values that the policy itself gives.
    Command,
    SystemCalls,
    Ceilings,
    Gaps,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub area: Area,
    /// Follows "can now", or "can no longer".
    pub ability: String,
    /// The rule that gives it, on the side that has it.
    pub given_by: Option<Subject>,
    /// The rule that refused it, on the other.
    pub refused_by: Option<Subject>,
    /// A change with no direction, which is a gain and never a loss.
    pub is_sideways: bool,
    pub example: Option<Example>,
}

/// The action that a change stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Example {
    File { access: porta_plan::Access, place: Place, roots: Roots, platform: Platform },
    Connect(Endpoint),
}

impl Side {
    pub fn of_plan(Plan { policy, lowering, .. }: Plan) -> Self {
        let Lowering::Linux(linux) = lowering else { return Self { policy, ..Self::default() } };
        let stored_calls = Some(text::refused_on_every_host(&linux).collect());
        Self { policy, landlock_abi: Some(linux.landlock_abi), stored_calls, ..Self::default() }
    }

    pub fn of_compiled(Compiled { policy, target, notes, .. }: Compiled) -> Self {
        let Notes { origins, literal_secrets, .. } = notes;
        Self { policy, origins, landlock_abi: Some(target.landlock_abi), literal_secrets, ..Self::default() }
    }

    /// As `file:line`.
    pub fn origin(&self, subject: &Subject) -> Option<String> {
        self.origins.get(subject).map(ToString::to_string).or_else(|| self.lines.get(subject).cloned())
    }

    /// The calls that are refused whatever the policy says.
    fn refused_calls(&self) -> BTreeSet<String> {
        let target = Target { landlock_abi: self.landlock_abi.unwrap_or(NEWEST_ABI), ..Target::PORTABLE };
        let lowered = || match lower::unassembled(&self.policy, target) {
            Lowering::Linux(linux) => text::refused_on_every_host(&linux).collect(),
            Lowering::Macos(_) => Vec::new(),
        };
        let follows_other_rules =
            |call: &&str| ["socket", "send", "open ", "openat"].iter().any(|start| call.starts_with(start));
        let lines = self.stored_calls.clone().unwrap_or_else(lowered);
        let calls = lines.iter().filter_map(|line| line.strip_prefix("seccomp refuse "));
        calls.filter(|call| !follows_other_rules(call)).map(str::to_owned).collect()
    }
}

impl Change {
    fn new(area: Area, ability: impl Into<String>, subject: Subject) -> Self {
        Self {
            area,
            ability: ability.into(),
            given_by: Some(subject.clone()),
            refused_by: Some(subject),
            is_sideways: false,
            example: None,
        }
    }

    fn sideways(self) -> Self {
        Self { is_sideways: true, ..self }
    }
}

impl Area {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::ProtectedNames => "protected names",
            Self::Sockets => "sockets",
            Self::Devices => "devices",
            Self::Hosts => "hosts",
            Self::Ports => "ports",
            Self::Proxy => "proxy",
            Self::Credentials => "credentials",
            Self::Environment => "environment",
            Self::Capabilities => "capabilities",
            Self::Command => "command",
            Self::SystemCalls => "system calls",
            Self::Ceilings => "ceilings",
            Self::Gaps => "accepted gaps",
        }
    }
}

/// What `new` allows and none of `olds` does. `here` is where the roots lie on this machine.
pub fn gains(olds: &[&Policy], new: &Policy, here: &Roots) -> Vec<Change> {
    if olds.contains(&new) {
        return Vec::new();
    }
    let mut each =
        olds.iter().map(|old| [network::gains(old, new), settings::gains(old, new), wasm::gains(old, new)].concat());
    let mut changes = each.next().unwrap_or_default();
    for others in each {
        let others: BTreeSet<_> = others.iter().map(|other| &other.ability).collect();
        changes.retain(|change| others.contains(&change.ability));
    }
    changes.extend(files::gains(olds, new, &placements(here)));
    changes.sort_by_key(|change| change.area);
    changes
}

/// The same for two sides, with what only their lowerings and sources know.
pub fn side_gains(old: &Side, new: &Side, here: &Roots) -> Vec<Change> {
    let mut changes = gains(&[&old.policy], &new.policy, here);
    let other =
        |area, ability: String| Change { given_by: None, refused_by: None, ..Change::new(area, ability, Subject::Why) };
    let is_stored = old.stored_calls.is_some() || new.stored_calls.is_some();
    let calls = if is_stored { &old.refused_calls() - &new.refused_calls() } else { BTreeSet::new() };
    changes.extend(calls.iter().map(|call| {
        other(
            Area::SystemCalls,
            format!("call {}", porta_plan::Printable(call.rsplit_once(' ').map_or(&**call, |(call, _)| call))),
        )
    }));
    if let Some((old, new)) = old.landlock_abi.zip(new.landlock_abi).filter(|(old, new)| new < old) {
        changes.push(other(Area::SystemCalls, format!("do what Landlock ABI {old} stops and ABI {new} does not")));
    }
    let changed = new
        .literal_secrets
        .iter()
        .filter(|(name, value)| old.literal_secrets.get(*name).is_some_and(|old| old != *value));
    changes.extend(changed.map(|(name, _)| {
        Change::new(Area::Command, format!("see another value of the secret {name}"), Subject::Variable(name.clone()))
            .sideways()
    }));
    changes.sort_by_key(|change| change.area);
    changes
}

/// A plan is run on other machines too, where the project may lie inside home or apart from it.
fn placements(here: &Roots) -> [Roots; 3] {
    let roots = |project: &str| Roots::new(project.as_ref(), "/\0home".as_ref());
    [roots("/\0a/\0b/\0c/\0project"), roots("/\0home/\0b/\0c/\0project"), here.clone()]
}
