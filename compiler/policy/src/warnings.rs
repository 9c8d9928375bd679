//! Rules of the user's own that change nothing.

use porta_plan::{Access, Effect, Endpoint, Host, HostRule, Lookup, Network, Pattern, Proxy, Rule, Rules};

use crate::lower::mounts;
use crate::source::Kind;
use crate::{Compiled, Problem, Subject};

pub fn warnings(compiled: &Compiled) -> Vec<Problem> {
    let Compiled { roots, policy, target, notes } = compiled;
    let own = || notes.origins.iter().filter(|(_, origin)| origin.kind() != Kind::Preset);
    if !own().any(|(subject, _)| {
        matches!(subject, Subject::Allow(_) | Subject::Deny(_))
            || matches!(subject, Subject::File(effect, place) if *effect != Effect::Write && !policy.sources.contains(place))
    }) {
        return Vec::new();
    }
    let mounts = mounts::list(policy, *target);
    let bound = mounts.iter().filter(|rule| rule.lookup != Lookup::Link);
    let rules = Rules::new(
        bound.map(|rule| Rule { path: roots.bind(&rule.place), effect: rule.effect, source: None }).collect(),
    );
    let found = own().filter_map(|(subject, origin)| {
        let reason = match (subject, &policy.network) {
            (Subject::File(effect, place), _) if !policy.sources.contains(place) => {
                file(&rules, *effect, &roots.bind(place))
            }
            (Subject::Allow(rule), Network::Proxy(proxy)) if !is_bound(proxy, rule) => allowed(proxy, rule),
            (Subject::Deny(rule), Network::Proxy(proxy)) => denied(proxy, rule),
            _ => None,
        }?;
        Some(Problem::new("this rule has no effect").at(origin).help(reason).warning())
    });
    found.collect()
}

fn file(rules: &Rules, effect: Effect, path: &std::path::Path) -> Option<String> {
    let parent = path.parent()?;
    let is_lifted_here = || rules.view(path).is_some_and(|view| view.path == path) && rules.closing(path).is_none();
    match effect {
        Effect::Close if rules.closing(path).is_none() => Some("--allow-read opens the same path".into()),
        Effect::Close => rules.closing(parent).map(|outer| format!("{} is closed already", outer.path.display())),
        Effect::Read if rules.decide(Access::Read, parent).allowed && !is_lifted_here() => {
            Some("it can be read already".into())
        }
        Effect::Protect
            if !rules.writes_host(parent)
                && !rules.in_writable_mount(path)
                && !rules.beneath(path).any(|rule| rule.effect == Effect::Write) =>
        {
            Some("it lies in no writable mount".into())
        }
        Effect::ReadOnly => {
            let outer =
                rules.view(parent).filter(|outer| outer.effect == Effect::ReadOnly && rules.closing(parent).is_none());
            outer.map(|outer| format!("{} is mounted read-only already", outer.path.display()))
        }
        _ => None,
    }
}

fn is_bound(proxy: &Proxy, rule: &HostRule) -> bool {
    proxy.credentials.values().flat_map(|credential| &credential.bindings).any(|binding| binding.host == *rule)
}

/// The patterns that hold all of `pattern`, itself first.
fn wider(pattern: &Pattern) -> Vec<Pattern> {
    let name = match pattern {
        Pattern::Exact(Host::Name(name)) => Some(name.as_str()),
        Pattern::Domain(name) => name.split_once('.').map(|(_, parent)| parent),
        _ => None,
    };
    let domains =
        std::iter::successors(name, |name| Some(name.split_once('.')?.1)).map(|name| Pattern::Domain(name.into()));
    [pattern.clone()].into_iter().chain(domains).chain([Pattern::Any]).collect()
}

fn allowed(proxy: &Proxy, rule: &HostRule) -> Option<String> {
    let port = rule.port.unwrap_or(Endpoint::HTTPS);
    wider(&rule.pattern).into_iter().find_map(|pattern| {
        let with = |port| HostRule { pattern: pattern.clone(), port };
        let denying = [Some(port), None].into_iter().find_map(|port| proxy.deny.get(&with(port)));
        let covering = || {
            [rule.port, Some(port)]
                .into_iter()
                .filter_map(|port| proxy.allow.get(&with(port)))
                .find(|other| *other != rule)
        };
        denying
            .map(|other| format!("--proxy-deny {other} refuses all of it"))
            .or_else(|| covering().map(|other| format!("{other} allows it already")))
    })
}

fn denied(proxy: &Proxy, rule: &HostRule) -> Option<String> {
    let Pattern::Exact(_) = rule.pattern else { return None };
    let mut candidates = wider(&rule.pattern).into_iter().flat_map(|pattern| {
        proxy
            .allow
            .range(HostRule { pattern: pattern.clone(), port: None }..=HostRule { pattern, port: Some(u16::MAX) })
    });
    let is_allowed = candidates.any(|allow| rule.port.is_none_or(|port| port == allow.port.unwrap_or(Endpoint::HTTPS)));
    (!is_allowed).then(|| "no rule allows that host".into())
}
