//! The mount list: the policy's file rules, with what Linux itself needs and each protected name spelt out.

use std::collections::BTreeSet;

use porta_plan::{Effect, FileRule, Fresh, Lookup, Place, Policy, ReadPolicy};

use super::abi;

const DEVICES: [&str; 6] = ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

/// What a command needs in order to start under `strict`.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    // Programs and libraries.
    "/bin", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/etc/alternatives",
    // The loader.
    "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/ld.so.preload",
    // Names of hosts, services and users.
    "/etc/gai.conf", "/etc/group", "/etc/host.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/passwd",
    "/etc/protocols", "/etc/resolv.conf", "/etc/services",
    // Trusted roots, without the private keys that lie beside them.
    "/etc/ca-certificates", "/etc/crypto-policies", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf", "/etc/ssl/cert.pem", "/etc/ssl/certs", "/etc/ssl/openssl.cnf",
    // Time, language, terminals and the system's name.
    "/etc/inputrc", "/etc/locale.alias", "/etc/localtime", "/etc/mime.types", "/etc/os-release", "/etc/terminfo",
    "/etc/timezone",
    // Git stops if this exists and cannot be read.
    "/etc/gitconfig",
];

pub fn list(policy: &Policy, abi: u8) -> Vec<FileRule> {
    let mut list = of_policy(policy, abi);
    list.extend(policy.sources.iter().map(|place| FileRule {
        effect: Effect::Protect,
        place: place.clone(),
        lookup: Lookup::Follow,
    }));
    let phase = |rule: &FileRule| rule.effect.max(Effect::Socket);
    list.sort_unstable_by(|a, b| (phase(a), &a.place, a.effect, a.lookup).cmp(&(phase(b), &b.place, b.effect, b.lookup)));
    list.dedup();
    list
}

/// All that [`of_policy`] depends on.
pub fn inputs(policy: &Policy) -> (&BTreeSet<FileRule>, &BTreeSet<String>, ReadPolicy, bool) {
    (&policy.files, &policy.protected_names, policy.reads, policy.private_tmp)
}

/// In no order, and without the policy's sources.
pub fn of_policy(policy: &Policy, abi: u8) -> Vec<FileRule> {
    let (files, protected_names, reads, private_tmp) = inputs(policy);
    let rule = |effect, place| FileRule { effect, place, lookup: Lookup::Follow };
    let system = |effect, path: &str| rule(effect, Place::absolute(path));
    let needed = |rule: &&FileRule| rule.effect != Effect::HideSockets || abi < abi::RESOLVE_UNIX;
    let mut list: Vec<_> = files.iter().filter(needed).cloned().collect();

    let fresh = [(Fresh::Dev, "/dev"), (Fresh::Pts, "/dev/pts"), (Fresh::Shm, "/dev/shm"), (Fresh::Proc, "/proc")];
    list.extend(fresh.map(|(fresh, path)| system(Effect::Fresh(fresh), path)));
    list.extend(DEVICES.map(|path| system(Effect::Device, path)));
    list.push(system(if private_tmp { Effect::Fresh(Fresh::Tmp) } else { Effect::Write }, "/tmp"));
    match reads {
        ReadPolicy::Open => list.push(system(Effect::System, "/")),
        ReadPolicy::Strict => list.extend(SYSTEM.iter().map(|path| system(Effect::System, path))),
    }

    for mount in files.iter().filter(|rule| rule.effect == Effect::Write) {
        list.extend(protected_names.iter().map(|name| rule(Effect::Protect, mount.place.join(name))));
        list.push(rule(Effect::Repositories, mount.place.clone()));
    }
    list
}
