//! A policy to the macOS plan: the file rules, and the part of the profile that is the same at every launch.

use std::path::{Path, PathBuf};

use porta_plan::macos::{self, Macos};
use porta_plan::sbpl::{self, Block, Filter, Rule};
use porta_plan::{EnvRule, Gap, Limit, Network, Policy};

use super::mounts;
use crate::{Subject, Target};

/// Users and groups, temporary directories, logging, notifications, and file events.
const SERVICES: &str = "com.apple.FSEvents com.apple.bsd.dirhelper com.apple.logd com.apple.system.logger \
    com.apple.system.notification_center com.apple.system.opendirectoryd.libinfo \
    com.apple.system.opendirectoryd.membership";
/// The network's settings, and name lookups.
const NETWORK_SERVICES: &str =
    "com.apple.SystemConfiguration.DNSConfiguration com.apple.SystemConfiguration.configd com.apple.dnssd.service";
/// It checks certificates, and fetches URLs that they name. So it is open only where every port is.
const TRUST_SERVICE: &str = "com.apple.trustd.agent";
/// The Keychain, Launch Services, disks, network shares and Apple Events.
const CLOSED_SERVICES: &str = "com.apple.DiskArbitration.diskarbitrationd com.apple.NetAuthAgent \
    com.apple.NetAuthSysAgent com.apple.SecurityServer com.apple.coreservices.appleevents \
    com.apple.coreservices.launchservicesd com.apple.coreservices.quarantine-resolver com.apple.lsd.mapdb \
    com.apple.lsd.modifydb com.apple.secd com.apple.security.agent com.apple.securityd.xpc";
/// What runtimes ask as they start. `kern.procargs2`, which gives another process's arguments, is not among them.
const SYSCTLS: &str = "kern.argmax kern.bootargs kern.boottime kern.hostname kern.hv_vmm_present kern.ipc.somaxconn \
    kern.maxfiles kern.maxfilesperproc kern.maxproc kern.ngroups kern.osproductversion kern.osrelease kern.ostype \
    kern.osvariant_status kern.osversion kern.secure_kernel kern.usrstack64 kern.version sysctl.proc_cputype \
    sysctl.proc_translated vm.loadavg vm.swapusage";
const SYSCTL_FAMILIES: &str = "hw. kern.proc.pgrp. kern.proc.pid. kern.sysv. machdep.cpu. net.routetable.";
const TERMINALS: Filter = Filter::Regex("^/dev/ttys[0-9]+$");

pub fn lower(policy: &Policy, target: Target) -> Macos {
    let blocks = [ordinary_tools(), terminals(), network(&policy.network), closed_facilities()];
    // The Keychain, from which a tool would list its roots, is closed.
    let roots = EnvRule::Set { name: "SSL_CERT_FILE".into(), value: "/etc/ssl/cert.pem".into() };
    Macos {
        files: mounts::list(policy, target),
        gaps: gaps(policy).map(|(gap, _)| gap).collect(),
        env: vec![roots],
        sbpl: print(&blocks),
        proxy: matches!(policy.network, Network::Proxy(_)).then(confine_proxy),
    }
}

/// The rules that Seatbelt cannot enforce.
pub fn gaps(policy: &Policy) -> impl Iterator<Item = (Gap, Subject)> {
    let sockets = policy.denied_sockets.iter().map(|regex| (Gap::HostSockets, Subject::DeniedSockets(regex.clone())));
    let proxy = policy.network.proxy();
    let published = proxy.into_iter().flat_map(|proxy| &proxy.published);
    let others = [
        (policy.limits.contains_key(&Limit::MaxProcs), Gap::MaxProcs, Subject::Limit(Limit::MaxProcs)),
        (proxy.is_some_and(|proxy| proxy.audits_host_ports()), Gap::UnauditedPorts, Subject::Audit),
    ];
    sockets
        .chain(published.map(|&port| (Gap::PublishedPorts, Subject::Publish(port))))
        .chain(others.into_iter().filter(|(opens, ..)| *opens).map(|(_, gap, subject)| (gap, subject)))
}

/// Seatbelt sees a path only once the symlinks at the top of every Mac have been followed.
pub fn as_seatbelt_sees(path: PathBuf) -> PathBuf {
    match ["/etc", "/tmp", "/var"].iter().any(|link| path.starts_with(link)) {
        true => Path::new("/private").join(path.strip_prefix("/").unwrap_or(&path)),
        false => path,
    }
}

fn print(blocks: &[Block]) -> String {
    sbpl::print(blocks, None).expect("they hold only constants and numbers")
}

fn ordinary_tools() -> Block {
    let own = || [Filter::Fixed("target", "same-sandbox")];
    Block {
        comment: "Built in: what ordinary tools need. Only the run's own processes can be signalled or looked at.",
        rules: vec![
            Rule::allow_all("process-fork"),
            // `(deny default)` leaves this one alone.
            Rule::deny_all("process-info*"),
            Rule::allow("process-info* signal", own()),
            Rule::allow_all("ipc-posix-sem ipc-posix-shm*"),
            // The loader reads it.
            Rule::allow("file-read-data", [Filter::text("literal", "/")]),
            Rule::allow("mach-lookup", Filter::each("global-name", SERVICES)),
            Rule::allow(
                "sysctl-read",
                Filter::each("sysctl-name", SYSCTLS).chain(Filter::each("sysctl-name-prefix", SYSCTL_FAMILIES)),
            ),
            // Java's way of asking which processor this is.
            Rule::allow("sysctl-write", [Filter::text("sysctl-name", "kern.grade_cputype")]),
            Rule::allow("system-socket", [Filter::Fixed("socket-domain", "AF_UNIX")]),
        ],
    }
}

fn terminals() -> Block {
    let made_inside = TERMINALS.and(Filter::text("extension", "com.apple.sandbox.pty"));
    Block {
        comment: "Built in: new terminals, and those that are open already. Nothing can be typed into one.",
        rules: vec![
            Rule::allow_all("pseudo-tty"),
            Rule::allow("file-read* file-write*", [made_inside]),
            Rule::allow("file-ioctl", [TERMINALS]),
            Rule::deny("file-ioctl", [Filter::Fixed("ioctl-command", "TIOCSTI")]),
        ],
    }
}

fn network(network: &Network) -> Block {
    let ports = |end, host: &str, ports: &mut dyn Iterator<Item = &u16>| {
        Vec::from_iter(ports.map(|port| Filter::text(end, format!("{host}:{port}"))))
    };
    let (outbound, inbound) = match network {
        Network::None => Default::default(),
        Network::Open => (vec![Filter::Fixed("remote", "ip")], vec![Filter::Fixed("local", "ip")]),
        Network::Ports { connect, bind } => (
            ports("remote tcp", "*", &mut connect.iter().chain([&Network::DNS_PORT])),
            ports("local tcp", "*", &mut bind.iter()),
        ),
        Network::Proxy(proxy) => (
            ports("remote tcp", "localhost", &mut proxy.host_ports.iter()),
            ports("local tcp", "localhost", &mut proxy.published.iter()),
        ),
    };
    let mut rules =
        vec![Rule::allow("network-outbound", outbound), Rule::allow("network-bind network-inbound", inbound)];
    if matches!(network, Network::Open | Network::Ports { .. }) {
        let trust = (*network == Network::Open).then(|| Filter::text("global-name", TRUST_SERVICE));
        let kernel_events = Filter::Fixed("socket-domain", "AF_SYSTEM").and(Filter::Fixed("socket-protocol", "2"));
        rules.push(Rule::allow("mach-lookup", Filter::each("global-name", NETWORK_SERVICES).chain(trust)));
        rules.push(Rule::allow("system-socket", [kernel_events]));
    }
    Block { comment: "The network: open, or --allow-net, --allow-bind and --publish.", rules }
}

fn closed_facilities() -> Block {
    let services = Filter::each("global-name", CLOSED_SERVICES).chain([Filter::text("xpc-service-name-prefix", "")]);
    Block {
        comment: "Built in: the Keychain, Launch Services, Apple Events and mounting, whatever the default leaves open.",
        rules: vec![
            Rule::deny("mach-lookup", services),
            Rule::deny_all("appleevent-send file-mount file-unmount lsopen nvram*"),
            // Both change a file through a descriptor that is open only for reading.
            Rule::deny("system-fcntl", [Filter::Fixed("fcntl-command", "80 110")]),
        ],
    }
}

/// It may use the network and read what name lookups need. It may write nothing, and start nothing.
fn confine_proxy() -> String {
    let read = Filter::each("subpath", "/System/Library /private/etc /usr/lib /usr/share");
    let resolver =
        Filter::Around("remote unix-socket", vec![Filter::text("literal", "/private/var/run/mDNSResponder")]);
    let block = Block {
        comment: "Built in: name lookups.",
        rules: vec![
            Rule::allow("file-read*", read.chain(Filter::each("literal", "/dev/random /dev/urandom"))),
            Rule::allow("file-read-metadata", Filter::each("literal", "/etc /var")),
            Rule::allow("network-outbound", [resolver]),
            Rule::allow("mach-lookup", Filter::each("global-name", SERVICES)),
            Rule::allow("sysctl-read", Filter::each("sysctl-name-prefix", SYSCTL_FAMILIES)),
            Rule::allow("system-socket", [Filter::Fixed("socket-domain", "AF_UNIX")]),
        ],
    };
    macos::head(None).unwrap_or_default() + &print(&[block, network(&Network::Open), closed_facilities()])
}
