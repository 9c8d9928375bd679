//! The Landlock ruleset.

use porta_plan::linux::{PathGrant, PortGrant, Ruleset, rights};
use porta_plan::{Effect, FileRule, Fresh, Lookup, Network, Place, ReadPolicy};

use super::{Lowering, abi};

pub fn ruleset(lowering: Lowering<'_>, mounts: &[FileRule]) -> Ruleset {
    let since = |first: u8, rights: u64| if lowering.abi >= first { rights } else { 0 };
    let always = (rights::WRITE | rights::MAKE_DEVICE) & !(rights::REFER | rights::TRUNCATE);
    let handled_fs = always
        | since(abi::REFER, rights::REFER)
        | since(abi::TRUNCATE, rights::TRUNCATE)
        | since(abi::IOCTL_DEV, rights::IOCTL_DEV)
        | since(abi::RESOLVE_UNIX, rights::RESOLVE_UNIX);
    let paths = mounts.iter().filter_map(|rule| {
        let rights = rights_of(rule, lowering) & handled_fs;
        let unless_guarded = lowering.brokers_writes() && rights & rights::MAKE != 0;
        let is_around_home = lowering.policy.reads == ReadPolicy::HomeClosed && rule.effect == Effect::System;
        let around_closed = is_around_home || (!lowering.namespaces && (rights == rights::READ || unless_guarded));
        (rights != 0).then(|| PathGrant {
            place: rule.place.clone(),
            lookup: rule.lookup,
            rights,
            around_closed,
            unless_guarded,
        })
    });

    let (mut handled_net, mut ports) = (0, Vec::new());
    if let Network::Ports { connect, bind } = &lowering.policy.network {
        handled_net = since(abi::TCP, rights::BIND_TCP | rights::CONNECT_TCP)
            | since(abi::UDP, rights::BIND_UDP | rights::SEND_UDP);
        // A UDP client binds port 0 in order to send at all.
        let lookups = [(0, rights::BIND_UDP), (Network::DNS_PORT, rights::CONNECT_TCP | rights::SEND_UDP)];
        let connect = connect.iter().map(|&port| (port, rights::CONNECT_TCP));
        let bind = bind.iter().map(|&port| (port, rights::BIND_TCP));
        let grants = lookups.into_iter().chain(connect).chain(bind);
        ports.extend(grants.map(|(port, rights)| PortGrant { port, rights: rights & handled_net }));
        ports.retain(|grant| grant.rights != 0);
    }
    if lowering.shares_loopback() && lowering.may_use_broker {
        // Only the broker binds and connects.
        handled_net = since(abi::TCP, rights::BIND_TCP | rights::CONNECT_TCP);
    }
    let scopes = since(abi::SCOPES, rights::SCOPE_ABSTRACT_SOCKETS | rights::SCOPE_SIGNALS);
    Ruleset { handled_fs, handled_net, scopes, paths: paths.collect(), ports }
}

/// The same grants whole, and what the broker shares out of the host's /proc and /dev.
pub fn for_broker(lowering: Lowering<'_>, mounts: &[FileRule]) -> Ruleset {
    let own = ruleset(Lowering { may_use_broker: false, ..lowering }, mounts);
    // A file that the host replaces loses its rule, so reads are left to the broker's own check.
    let shared = [("/", rights::READ), ("/dev/ptmx", rights::DEVICE), ("/dev/pts", rights::DEVICE)]
        .into_iter()
        .filter(|_| !lowering.namespaces);
    let added = shared.chain([("/proc", rights::READ)]).map(|(path, rights)| whole(path, rights & own.handled_fs));
    let paths =
        own.paths.iter().map(|grant| PathGrant { around_closed: false, ..grant.clone() }).chain(added).collect();
    Ruleset { paths, ..own }
}

fn whole(path: &str, rights: u64) -> PathGrant {
    PathGrant {
        place: Place::absolute(path),
        lookup: Lookup::Follow,
        rights,
        around_closed: false,
        unless_guarded: false,
    }
}

pub fn for_proxy(lowering: Lowering<'_>) -> Ruleset {
    // Whole directories, because resolv.conf is replaced when the network changes.
    const READ: [&str; 9] = [
        "/etc",
        "/lib",
        "/lib64",
        "/mnt/wsl",
        "/nix/store",
        "/run/NetworkManager",
        "/run/resolvconf",
        "/run/systemd/resolve",
        "/usr",
    ];
    const RESOLVERS: [&str; 3] = ["/run/avahi-daemon", "/run/nscd", "/run/systemd/resolve"];
    let empty = ruleset(lowering, &[]);
    let grants = READ
        .map(|path| (path, rights::READ_FILE | rights::READ_DIR))
        .into_iter()
        .chain(RESOLVERS.map(|path| (path, rights::RESOLVE_UNIX)));
    let grants = grants.filter(|(_, rights)| rights & empty.handled_fs != 0);
    let paths = grants.map(|(path, rights)| whole(path, rights));
    Ruleset { paths: paths.collect(), ..empty }
}

fn rights_of(rule: &FileRule, lowering: Lowering<'_>) -> u64 {
    let Lowering { namespaces, policy, .. } = lowering;
    match rule.effect {
        _ if rule.lookup == Lookup::Link => 0,
        Effect::Fresh(Fresh::Shm | Fresh::Proc | Fresh::Tmp) if !namespaces && lowering.may_use_broker => 0,
        Effect::Write | Effect::Fresh(Fresh::Shm | Fresh::Tmp) => rights::WRITE,
        Effect::ReadOnly | Effect::Read | Effect::System => rights::READ,
        Effect::Socket => rights::RESOLVE_UNIX,
        // The run's own /dev holds only what is granted, so one rule serves it all.
        Effect::Fresh(Fresh::Dev) if namespaces => rights::DEVICE,
        Effect::Fresh(Fresh::Dev) => rights::READ_DIR,
        Effect::Device if !namespaces => rights::DEVICE,
        Effect::Fresh(Fresh::Proc) if namespaces && policy.reads == ReadPolicy::Strict => rights::READ,
        // The host's own hold the user's other terminals and processes.
        Effect::Device | Effect::Fresh(Fresh::Pts | Fresh::Proc) => 0,
        Effect::Unlisted | Effect::Repositories | Effect::Protect | Effect::Close | Effect::HideSockets => 0,
    }
}
