//! The policy's file rules, with what the system itself needs and each protected name spelt out.

use std::collections::BTreeSet;

use porta_plan::{Effect, FileRule, Fresh, Lookup, Place, Platform, Policy, ReadPolicy, Root};

use super::linux::abi;
use crate::Target;

const LINUX_DEVICES: [&str; 6] = ["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

/// What a command needs in order to start under `strict`.
#[rustfmt::skip]
const LINUX_SYSTEM: &[&str] = &[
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

const MACOS_DEVICES: [&str; 7] =
    ["/dev/fd", "/dev/null", "/dev/ptmx", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];

#[rustfmt::skip]
const MACOS_SYSTEM: &[&str] = &[
    "/Library/Apple", "/System", "/bin", "/private/etc", "/sbin", "/usr",
    // The loader's cache, time zones, and which shell and developer tools are chosen.
    "/private/var/db/dyld", "/private/var/db/timezone", "/private/var/select",
];

pub fn list(policy: &Policy, target: Target) -> Vec<FileRule> {
    let mut list = of_policy(policy, target.system.platform(), target.landlock_abi);
    list.extend(policy.sources.iter().map(|place| rule(Effect::Protect, place.clone())));
    let phase = |rule: &FileRule| rule.effect.max(Effect::Socket);
    list.sort_unstable_by(|a, b| {
        (phase(a), &a.place, a.effect, a.lookup).cmp(&(phase(b), &b.place, b.effect, b.lookup))
    });
    list.dedup();
    list
}

/// All that [`of_policy`] depends on.
pub fn inputs(policy: &Policy) -> (&BTreeSet<FileRule>, &BTreeSet<String>, ReadPolicy, bool) {
    (&policy.files, &policy.protected_names, policy.reads, policy.private_tmp)
}

/// In no order, and without the policy's sources.
pub fn of_policy(policy: &Policy, platform: Platform, abi: u8) -> Vec<FileRule> {
    let (files, protected_names, reads, private_tmp) = inputs(policy);
    let covers_sockets = platform == Platform::Macos || abi < abi::RESOLVE_UNIX;
    let files = files.iter().filter(|rule| platform.takes(rule.only));
    let files = files.filter(|rule| rule.effect != Effect::HideSockets || covers_sockets);
    let mut list: Vec<_> = files.clone().map(|rule| FileRule { only: None, ..rule.clone() }).collect();

    let mut add = |effect, paths: &[&str]| list.extend(paths.iter().map(|path| rule(effect, Place::absolute(path))));
    add(Effect::Fresh(Fresh::Dev), &["/dev"]);
    let system = match platform {
        Platform::Linux => {
            add(Effect::Fresh(Fresh::Pts), &["/dev/pts"]);
            add(Effect::Fresh(Fresh::Shm), &["/dev/shm"]);
            add(Effect::Fresh(Fresh::Proc), &["/proc"]);
            add(Effect::Device, &LINUX_DEVICES);
            add(if private_tmp { Effect::Fresh(Fresh::Tmp) } else { Effect::Write }, &["/tmp"]);
            LINUX_SYSTEM
        }
        Platform::Macos => {
            add(Effect::Device, &MACOS_DEVICES);
            add(if private_tmp { Effect::Unlisted } else { Effect::Write }, &["/private/tmp"]);
            // Every user's files have a second path there.
            add(Effect::Unlisted, &["/System/Volumes/Data"]);
            MACOS_SYSTEM
        }
    };
    add(Effect::System, if reads == ReadPolicy::Strict { system } else { &["/"] });
    list.extend((reads == ReadPolicy::HomeClosed).then(|| rule(Effect::Unlisted, Place::new(Root::Home, ""))));

    for mount in files.filter(|rule| rule.effect == Effect::Write) {
        // Only sandboxed runs use a state directory, so no name in it needs protecting. Those of other projects are closed.
        if mount.lookup == Lookup::Made {
            let is_own = mount.place.root == Root::State;
            list.extend(is_own.then(|| FileRule::new(Effect::Read, mount.place.clone(), Lookup::Made)));
            continue;
        }
        list.extend(protected_names.iter().map(|name| rule(Effect::Protect, mount.place.join(name))));
        list.push(rule(Effect::Repositories, mount.place.clone()));
    }
    list
}

/// What a launch would find in a plain repository at the root of each mount.
pub fn in_git(policy: &Policy, list: &[FileRule]) -> Vec<FileRule> {
    let roots = list.iter().filter(|rule| rule.effect == Effect::Repositories);
    let places = roots.flat_map(|root| policy.repository_names.iter().map(|name| root.place.join(".git").join(name)));
    places.map(|place| rule(Effect::Protect, place)).collect()
}

fn rule(effect: Effect, place: Place) -> FileRule {
    FileRule::new(effect, place, Lookup::Follow)
}
