//! A refusal, with its rule and the smallest flag that would lift it. None is offered that would open a closed path.

use std::path::Path;

use porta_plan::{Access, Effect, Fresh, Network, Policy, Printable, Rule, Rules};

use crate::report::{Denial, Remedy};

impl Denial {
    pub fn of_file(policy: &Policy, rules: &Rules, access: Access, path: &Path, rule: Option<&Rule>) -> Self {
        let holds_closed =
            |path: &Path| rules.closing(path).is_some() || rules.beneath(path).any(|rule| rule.effect == Effect::Close);
        let grant = |flag, path: &Path| (!holds_closed(path)).then(|| Remedy::new(flag, path.display()));
        let on = |what: &str, rule: &Rule| format!("{} is {what}", Printable(&rule.path));
        let (reason, remedy) = match (access, rule.map(|rule| (rule.effect, rule))) {
            (_, Some((Effect::Close, rule))) => (on("closed", rule), None),
            (Access::Connect, _) => ("the host's sockets are closed".into(), grant("allow-unix", path)),
            (_, Some((Effect::Protect, rule))) if rule.path != path && rule.path.starts_with(path) => {
                (on("protected, so what leads to it stays", rule), None)
            }
            (_, Some((Effect::Protect, rule))) => {
                let is_by_name = rule.source.is_some();
                (on("protected", rule), Remedy::unprotect(policy, &rule.path).filter(|_| is_by_name))
            }
            (_, Some((Effect::Fresh(Fresh::Dev), _))) => {
                ("only the ordinary devices are open".into(), grant("allow-device", path))
            }
            (_, Some((Effect::Fresh(_), _))) => ("it belongs to the host".into(), None),
            (_, Some((Effect::Write, rule))) => (on("a mount, which stays where it is", rule), None),
            (Access::Read, _) if rules.decide(access, path).allowed => ("files of that name are closed".into(), None),
            (Access::Read, _) => (
                format!("it is outside what --read-policy {} may read", policy.reads.name()),
                grant("allow-read", path),
            ),
            (Access::Write, rule) => {
                let reason =
                    rule.map_or("it is outside every writable mount".into(), |(_, rule)| on("read-only", rule));
                let nearest = path
                    .ancestors()
                    .find(|path| path.exists())
                    .filter(|nearest| rule.is_none_or(|(_, rule)| rule.path != *nearest));
                // What a preset opens by name is a toolchain or a setting, which a later unsandboxed run obeys.
                let reading = rules.decide(Access::Read, path).rule;
                let is_tool = reading.is_some_and(|rule| rule.effect == Effect::System && rule.path.parent().is_some());
                (reason, nearest.filter(|_| !is_tool).and_then(|nearest| grant("mount", nearest)))
            }
        };
        let verb = match access {
            Access::Read => "read",
            Access::Write => "write",
            Access::Connect => "connect",
        };
        Self { access: verb.into(), target: path.display().to_string(), rule: reason, remedy }
    }

    pub fn of_connection(policy: &Policy, target: String, port: u16, is_loopback: bool) -> Self {
        let (reason, remedy) = match &policy.network {
            Network::Ports { .. } => ("no rule opens that port", Some(format!("*:{port}"))),
            Network::Proxy(_) if is_loopback => ("the host's loopback is closed", Some(format!("localhost:{port}"))),
            Network::Proxy(_) => ("only the proxy leads out", None),
            Network::None | Network::Open => ("the network is closed", None),
        };
        Self {
            access: "connect".into(),
            target,
            rule: reason.into(),
            remedy: remedy.map(|to| Remedy::new("allow-net", to)),
        }
    }

    pub fn of_listener(policy: &Policy, port: u16) -> Self {
        let remedy =
            (port != 0 && matches!(policy.network, Network::Ports { .. })).then(|| Remedy::new("allow-bind", port));
        Self { access: "bind".into(), target: port.to_string(), rule: "no rule opens that port".into(), remedy }
    }
}

impl Remedy {
    /// What would lift the protection of `path`, if a name is its cause.
    pub fn unprotect(policy: &Policy, path: &Path) -> Option<Self> {
        let in_git = policy.repository_names.iter().map(|name| format!(".git/{name}"));
        let name = policy.protected_names.iter().cloned().chain(in_git).find(|name| path.ends_with(name))?;
        Some(Self::new("unprotect", name))
    }
}
