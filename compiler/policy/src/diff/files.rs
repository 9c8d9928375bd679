//! Files, protected names, sockets and devices. An answer can change only at a path that some rule names.

use std::collections::BTreeSet;
use std::path::Path;

use porta_plan::linux::NEWEST_ABI;
use porta_plan::{Access, Effect, FileRule, Lookup, Place, Policy, Root, Roots, Rule, Rules};

use super::{Area, Change, Example};
use crate::Subject;
use crate::lower::mounts;

/// A policy's rules, with the roots put somewhere.
pub(super) struct Placed<'a> {
    policy: &'a Policy,
    listed: &'a [FileRule],
    rules: Rules,
}

/// Sources are left out: a policy protects its own, so renaming one changes nothing.
pub(super) fn listed(policy: &Policy) -> Vec<FileRule> {
    let mut listed = mounts::of_policy(policy, NEWEST_ABI);
    let roots: Vec<_> =
        listed.iter().filter(|rule| rule.effect == Effect::Repositories).map(|rule| rule.place.join(".git")).collect();
    let in_git = roots.iter().flat_map(|git| policy.repository_names.iter().map(|name| git.join(name)));
    listed.extend(in_git.map(|place| FileRule { effect: Effect::Protect, place, lookup: Lookup::Follow }));
    listed.retain(|rule| rule.lookup != Lookup::Link);
    listed
}

impl<'a> Placed<'a> {
    pub(super) fn new(policy: &'a Policy, listed: &'a [FileRule], roots: &Roots) -> Self {
        let rules = listed.iter().enumerate().map(|(index, rule)| Rule {
            path: roots.bind(&rule.place),
            effect: rule.effect,
            source: Some(index),
        });
        Self { policy, listed, rules: Rules::new(rules.collect()) }
    }

    /// To the host's file, and not to a private one in its place.
    pub(super) fn allows(&self, access: Access, path: &Path) -> bool {
        let verdict = self.rules.decide(access, path);
        verdict.allowed && !verdict.rule.is_some_and(|rule| matches!(rule.effect, Effect::Fresh(_)))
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
    let (mut changes, mut seen) = (Vec::new(), BTreeSet::new());
    if olds.iter().any(|old| mounts::inputs(old) == mounts::inputs(new) && old.repository_names == new.repository_names)
    {
        return changes;
    }
    let (old_lists, new_list) = (olds.iter().map(|old| listed(old)).collect::<Vec<_>>(), listed(new));
    for roots in placements {
        let olds: Vec<_> = olds.iter().zip(&old_lists).map(|(old, list)| Placed::new(old, list, roots)).collect();
        let new = Placed::new(new, &new_list, roots);
        let gained = |access, path: &Path| new.allows(access, path) && !olds.iter().any(|old| old.allows(access, path));
        for placed in [&new].into_iter().chain(&olds) {
            for (rule, access) in placed
                .rules
                .iter()
                .flat_map(|rule| [Access::Write, Access::Read, Access::Connect].map(|access| (rule, access)))
            {
                let path = &*rule.path;
                let Some(place) = rule.source.map(|index| &placed.listed[index].place).filter(|_| gained(access, path))
                else {
                    continue;
                };
                // The top of a tree stands for all of it, and writing for reading too.
                let is_said = path.parent().is_some_and(|parent| gained(access, parent))
                    || (access == Access::Read && gained(Access::Write, path));
                if !is_said && seen.insert((access as u8, place.clone())) {
                    changes.push(describe(access, place, path, roots, &olds[0], &new));
                }
            }
        }
    }
    changes
}

fn describe(access: Access, place: &Place, path: &Path, roots: &Roots, old: &Placed<'_>, new: &Placed<'_>) -> Change {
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
        example: Some(Example::File { access, place: place.clone(), roots: roots.clone() }),
    }
}

pub fn shown(place: &Place) -> String {
    if place.root == Root::Home { place.to_string().replacen("$HOME", "~", 1) } else { place.to_string() }
}
