//! A refusal, with its rule and the smallest flag that would lift it. None is offered that would open a closed path.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{getegid, geteuid};
use porta_exec::brokering::Assignment;
use porta_exec::report::{Denial, Remedy};
use porta_plan::{Access, Effect, Fresh, Network, Printable, Rule};

/// Whether the file's mode would let the command in, were there no sandbox. `access` would be swayed by our mounts.
pub fn may(access: Access, path: &Path) -> bool {
    path.metadata().is_ok_and(|found| {
        // In a user namespace, every other owner has the number of `nobody`, who may be us.
        let is_ours =
            found.uid() == geteuid().as_raw() && (!(found.is_file() || found.is_dir()) || is_really_ours(path));
        let shift = if is_ours { 6 } else { 3 * u32::from(found.gid() == getegid().as_raw()) };
        found.mode() >> shift & if access == Access::Read { 4 } else { 2 } != 0
    })
}

/// Only a file's owner may open it without updating its access time.
fn is_really_ours(path: &Path) -> bool {
    use nix::fcntl::{OFlag, open};
    open(path, OFlag::O_NOATIME | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty()).err()
        != Some(nix::errno::Errno::EPERM)
}

pub fn file(assignment: &Assignment, access: Access, path: &Path, rule: Option<&Rule>) {
    let rules = &assignment.rules;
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
            (on("protected", rule), assignment.protected_name(rule).map(|name| Remedy::new("unprotect", name)))
        }
        (_, Some((Effect::Fresh(Fresh::Dev), _))) => {
            ("only the ordinary devices are open".into(), grant("allow-device", path))
        }
        (_, Some((Effect::Fresh(_), _))) => ("it belongs to the host".into(), None),
        (_, Some((Effect::Write, rule))) => (on("a mount, which stays where it is", rule), None),
        (Access::Read, _) => ("it is outside what --read-policy strict may read".into(), grant("allow-read", path)),
        (Access::Write, rule) => {
            let reason = rule.map_or("it is outside every writable mount".into(), |(_, rule)| on("read-only", rule));
            let nearest = path
                .ancestors()
                .find(|path| path.exists())
                .filter(|nearest| rule.is_none_or(|(_, rule)| rule.path != *nearest));
            (reason, nearest.and_then(|nearest| grant("mount", nearest)))
        }
    };
    let verb = match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::Connect => "connect",
    };
    note(assignment, verb, path.display().to_string(), reason, remedy);
}

pub fn connection(assignment: &Assignment, to: SocketAddr) {
    let (reason, remedy) = match &assignment.policy.network {
        Network::Ports { .. } => {
            ("no rule opens that port", Some(Remedy::new("allow-net", format!("*:{}", to.port()))))
        }
        Network::Proxy(_) if to.ip().is_loopback() => {
            ("the host's loopback is closed", Some(Remedy::new("allow-net", format!("localhost:{}", to.port()))))
        }
        Network::Proxy(_) => ("only the proxy leads out", None),
        Network::None | Network::Open => ("the network is closed", None),
    };
    note(assignment, "connect", to.to_string(), reason.into(), remedy);
}

pub fn listener(assignment: &Assignment, port: u16) {
    let remedy = (port != 0 && matches!(assignment.policy.network, Network::Ports { .. }))
        .then(|| Remedy::new("allow-bind", port));
    note(assignment, "bind", port.to_string(), "no rule opens that port".into(), remedy);
}

pub fn abstract_socket(assignment: &Assignment, name: &[u8]) {
    note(
        assignment,
        "connect",
        format!("@{}", name.escape_ascii()),
        "the host's abstract sockets are closed".into(),
        None,
    );
}

fn note(assignment: &Assignment, access: &str, target: String, rule: String, remedy: Option<Remedy>) {
    if assignment.duties.explains {
        assignment.findings.note_denial(Denial { access: access.into(), target, rule, remedy });
    }
}
