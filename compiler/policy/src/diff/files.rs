//! Files, protected names, sockets and devices. An answer can change only at a path that some rule names.

use std::collections::BTreeSet;
use std::path::Path;

use porta_plan::linux::NEWEST_ABI;
use porta_plan::{Access, Effect, FileRule, Lookup, Place, Platform, Policy, Root, Roots, Rule, Rules};

use super::{Area, Change, Example};
use crate::Subject;
use crate::lower::mounts;

/// A policy's rules, with the roots put somewhere.
pub(super) struct Placed<'a> {
    policy: &'a Policy,
    platform: Platform,
    listed: &'a [FileRule],
    rules: Rules,
}

/// Sources are left out: a policy protects its own, so renaming one changes nothing.
pub(super) fn listed(policy: &Policy, platform: Platform) -> Vec<FileRule> {
    let mut listed = mounts::of_policy(policy, platform, NEWEST_ABI);
    listed.extend(mounts::in_git(policy, &listed));
    // Covers are compared by name.
    listed.retain(|rule| rule.effect != Effect::HideSockets);
    listed.retain(|rule| rule.lookup != Lookup::Link);
    listed
}

impl<'a> Placed<'a> {
    pub(super) fn new(policy: &'a Policy, platform: Platform, listed: &'a [FileRule], roots: &Roots) -> Self {
        let rules = listed.iter().enumerate().map(|(index, rule)| Rule {
            path: roots.bind(&rule.place),
            effect: rule.effect,
            source: Some(index),
        });
        Self { policy, platform, listed, rules: Rules::new(rules.collect()) }
    }

    /// To the host's file, and not to a private one in its place.
    pub(super) fn allows(&self, access: Access, path: &Path) -> bool {
        match access {
            Access::Read => self.rules.reads_host(self.policy.closed_names_on(self.platform), path),
            Access::Write | Access::Connect => self.rules.reaches_host(access, path),
        }
    }

    /// The rules that only one side has. Every answer that differs is at or beneath one, unless closed names differ too.
    fn differences(&self, other: &Self) -> Option<Rules> {
        let [ours, theirs] = [self, other].map(|side| {
            foldhash::HashSet::from_iter(side.rules.iter().map(|rule| (rule.path.as_os_str(), rule.effect)))
        });
        let differing = ours.symmetric_difference(&theirs);
        let rules = differing.map(|&(path, effect)| Rule { path: path.into(), effect, source: None });
        let closes_alike = self.policy.closed_names_on(self.platform).eq(other.policy.closed_names_on(self.platform));
        closes_alike.then(|| Rules::new(rules.collect()))
    }

    fn deciding(&self, access: Access, path: &Path) -> Option<&FileRule> {
        Some(&self.listed[self.rules.decide(access, path).rule?.source?])
    }

    fn subject(&self, rule: Option<&FileRule>, access: Access) -> Option<Subject> {
        let Some(rule) = rule else { return (access == Access::Read).then_some(Subject::ReadPolicy) };
        Some(Subject::of_mount(rule, self.policy))
    }
}

pub fn gains(olds: &[&Policy], new: &Policy, placements: &[Roots]) -> Vec<Change> {
    let is_same =
        |old: &&Policy| mounts::inputs(old) == mounts::inputs(new) && old.repository_names == new.repository_names;
    if olds.iter().any(is_same) {
        return Vec::new();
    }
    let (mut changes, mut seen) = (Vec::new(), BTreeSet::new());
    let has_marks = olds.iter().chain([&new]).any(|policy| policy.files.iter().any(|rule| rule.only.is_some()));
    let same_base = olds.iter().all(|old| (old.reads, old.private_tmp) == (new.reads, new.private_tmp));
    for platform in Platform::ALL.into_iter().take(if has_marks || !same_base { 2 } else { 1 }) {
        let (old_lists, new_list) =
            (Vec::from_iter(olds.iter().map(|old| listed(old, platform))), listed(new, platform));
        for roots in placements {
            let olds: Vec<_> =
                olds.iter().zip(&old_lists).map(|(old, list)| Placed::new(old, platform, list, roots)).collect();
            let new = Placed::new(new, platform, &new_list, roots);
            for (access, place, path) in tops_gained(&olds, &new) {
                if seen.insert((access as u8, place.clone())) {
                    let mut change = describe(access, place, path, &olds[0], &new);
                    change.ability += if platform == Platform::Macos { " on macOS" } else { "" };
                    change.example =
                        Some(Example::File { access, place: place.clone(), roots: roots.clone(), platform });
                    changes.push(change);
                }
            }
        }
    }
    changes
}

/// The top of a tree stands for all of it, and writing for reading too.
fn tops_gained<'a>(olds: &'a [Placed<'a>], new: &'a Placed<'a>) -> Vec<(Access, &'a Place, &'a Path)> {
    let gained = |access, path: &Path| new.allows(access, path) && !olds.iter().any(|old| old.allows(access, path));
    let is_said = |access, path: &Path| {
        path.parent().is_some_and(|parent| gained(access, parent))
            || (access == Access::Read && gained(Access::Write, path))
    };
    let points = [new].into_iter().chain(olds).flat_map(|placed| {
        placed.rules.iter().filter_map(|rule| Some((&placed.listed[rule.source?].place, &*rule.path)))
    });
    let differing = new.differences(&olds[0]);
    let asked = points
        .filter(|(_, path)| differing.as_ref().is_none_or(|differing| differing.above(path).next().is_some()))
        .flat_map(|(place, path)| [Access::Write, Access::Read, Access::Connect].map(|access| (access, place, path)));
    asked.filter(|&(access, _, path)| gained(access, path) && !is_said(access, path)).collect()
}

fn describe(access: Access, place: &Place, path: &Path, old: &Placed<'_>, new: &Placed<'_>) -> Change {
    let (giving, refusing) = (new.deciding(access, path), old.deciding(access, path));
    let (area, verb) = match (access, giving.map(|rule| rule.effect), refusing.map(|rule| rule.effect)) {
        (Access::Connect, ..) => (Area::Sockets, "connect to"),
        (_, Some(Effect::Device), _) => (Area::Devices, "use"),
        (Access::Write, _, Some(Effect::Protect)) => (Area::ProtectedNames, "write"),
        (Access::Write, ..) if !old.allows(Access::Read, path) => (Area::Files, "read and write"),
        (Access::Write, ..) => (Area::Files, "write"),
        (Access::Read, ..) => (Area::Files, "read"),
    };
    Change {
        area,
        ability: format!("{verb} {}", shown(place)),
        given_by: new.subject(giving, access),
        refused_by: old.subject(refusing, access),
        is_sideways: false,
        example: None,
    }
}

pub fn shown(place: &Place) -> String {
    if place.root == Root::Home { place.to_string().replacen("$HOME", "~", 1) } else { place.to_string() }
}
