//! What is compared value by value: the command, its environment, ceilings, gaps, and how names are protected.

use std::collections::BTreeMap;

use porta_plan::{Effect, EnvRule, Lookup, Place, Platform, Policy, Printable, ProtectMode, Quoted};

use super::files::shown;
use super::{Area, Change};
use crate::{Subject, text};

pub fn gains(old: &Policy, new: &Policy) -> Vec<Change> {
    let mut changes = if old.env == new.env { Vec::new() } else { environment(old, new) };
    if old.command != new.command {
        let words: Vec<_> = new.command.iter().map(|word| Quoted(word).to_string()).collect();
        let ability = if words.is_empty() { "be any command".into() } else { format!("run {}", words.join(" ")) };
        changes.push(Change::new(Area::Command, ability, Subject::Command).sideways());
    }
    for (&limit, value) in
        old.limits.iter().filter(|(limit, value)| new.limits.get(limit).is_none_or(|new| new > value))
    {
        changes.push(Change::new(
            Area::Ceilings,
            format!("go past {value} {} (--{})", limit.unit(), limit.name()),
            Subject::Limit(limit),
        ));
    }
    for &gap in new.accepted_gaps.difference(&old.accepted_gaps) {
        changes.push(Change::new(Area::Gaps, format!("run where {} ({gap})", gap.consequence()), Subject::Gap(gap)));
    }
    for platform in Platform::ALL {
        for name in old.closed_names_on(platform).filter(|name| !new.closed_names_on(platform).any(|new| new == *name))
        {
            let ability = format!("perhaps read files named {} on {}", Quoted(name), platform.name());
            changes.push(Change::new(Area::Files, ability, Subject::ClosedName(name.into())));
        }
    }
    // Whether one regular expression covers another is not worked out.
    for pattern in old.denied_sockets.difference(&new.denied_sockets) {
        let ability = format!("perhaps connect to sockets that match {}", Quoted(pattern));
        changes.push(Change::new(Area::Sockets, ability, Subject::DeniedSockets(pattern.clone())));
    }
    for rule in old.files.difference(&new.files).filter(|rule| rule.effect == Effect::HideSockets) {
        let ability = format!("connect, before Linux 7.1, to sockets bound later in {}", shown(&rule.place));
        changes.push(Change::new(Area::Sockets, ability, Subject::File(rule.effect, rule.place.clone())));
    }
    for rule in new.files.difference(&old.files).filter(|rule| rule.lookup == Lookup::Link) {
        changes.push(Change::new(
            Area::Files,
            format!("follow the symlink {}", shown(&rule.place)),
            Subject::File(rule.effect, rule.place.clone()),
        ));
    }
    for (place, content) in new.state_files.difference(&old.state_files) {
        let ability = format!("start with {} ({})", shown(place), text::state_file(content));
        changes.push(Change::new(Area::Command, ability, Subject::StateFile(place.clone())).sideways());
    }
    for name in new.quiet_names.difference(&old.quiet_names) {
        let ability = format!("be refused writes in {} with no word of it", Quoted(name));
        changes.push(Change::new(Area::Command, ability, Subject::QuietName(name.clone())).sideways());
    }
    if (old.protect_mode, new.protect_mode) == (ProtectMode::Broker, ProtectMode::Mounts) {
        changes.push(Change::new(
            Area::ProtectedNames,
            "create protected names, until the run ends",
            Subject::ProtectMode,
        ));
    }
    for key in new
        .inert_git_config
        .iter()
        .filter(|key| old.repository_names.contains("config") && !old.inert_git_config.contains(key))
    {
        changes.push(Change::new(
            Area::ProtectedNames,
            format!("set {} in a new repository", Quoted(key)),
            Subject::RepositoryName("config".into()),
        ));
    }
    changes
}

/// The last rule for each variable, and the env files in their order.
fn effective(policy: &Policy) -> (BTreeMap<String, &EnvRule>, Vec<&Place>) {
    let (mut variables, mut files) = (BTreeMap::<String, &EnvRule>::new(), Vec::new());
    for rule in &policy.env {
        match rule {
            EnvRule::File { place, .. } => files.push(place),
            // It follows from the network's rules.
            EnvRule::Set { name, value } if name == "RES_OPTIONS" && value == "use-vc" => {}
            EnvRule::PassPrefix(start) => _ = variables.insert(format!("{start}*"), rule),
            EnvRule::Pass(name)
                if policy
                    .env
                    .iter()
                    .take(4)
                    .any(|rule| matches!(rule, EnvRule::PassPrefix(start) if name.starts_with(start))) => {}
            EnvRule::Pass(name)
            | EnvRule::Secret(name)
            | EnvRule::LiteralSecret(name)
            | EnvRule::Set { name, .. }
            | EnvRule::Path { name, .. } => _ = variables.insert(name.clone(), rule),
        }
    }
    (variables, files)
}

fn environment(old: &Policy, new: &Policy) -> Vec<Change> {
    let ((old_variables, old_files), (new_variables, new_files)) = (effective(old), effective(new));
    let is_callers = |rule: &EnvRule| matches!(rule, EnvRule::Pass(_) | EnvRule::PassPrefix(_) | EnvRule::Secret(_));
    let mut changes = Vec::new();
    for (name, &rule) in new_variables.iter().filter(|(name, rule)| old_variables.get(*name) != Some(rule)) {
        let (subject, word) = (Subject::Variable(name.clone()), Quoted(name));
        changes.push(match rule {
            _ if is_callers(rule) && old_variables.get(name).is_some_and(|old| is_callers(old)) => continue,
            _ if is_callers(rule) => Change::new(Area::Environment, format!("read your variable {word}"), subject),
            EnvRule::Set { value, .. } => {
                Change::new(Area::Command, format!("run with {word}={}", Quoted(value)), subject).sideways()
            }
            EnvRule::Path { prefix, place, .. } => {
                let ability = format!("run with {word}={}{}", Printable(prefix), shown(place));
                Change::new(Area::Command, ability, subject).sideways()
            }
            _ => Change::new(Area::Command, format!("read the secret {word}"), subject).sideways(),
        });
    }
    // A variable can hold a command back, so taking one away is a change like any other.
    for name in old_variables
        .iter()
        .filter(|(name, rule)| {
            matches!(rule, EnvRule::Set { .. } | EnvRule::Path { .. }) && !new_variables.contains_key(*name)
        })
        .map(|(name, _)| name)
    {
        changes.push(
            Change::new(Area::Command, format!("run without {}", Quoted(name)), Subject::Variable(name.clone()))
                .sideways(),
        );
    }
    for &place in new_files.iter().filter(|place| !old_files.contains(place)) {
        let area = if place.is_in_project() { Area::Command } else { Area::Environment };
        changes.push(Change::new(
            area,
            format!("read the variables in {}", shown(place)),
            Subject::EnvFile(place.clone()),
        ));
    }
    let kept: Vec<_> = new_files.iter().copied().filter(|place| old_files.contains(place)).collect();
    if let Some(&first) = old_files.first().filter(|_| kept != old_files) {
        changes.push(
            Change::new(Area::Command, "run with other values from its env files", Subject::EnvFile(first.clone()))
                .sideways(),
        );
    }
    changes
}
