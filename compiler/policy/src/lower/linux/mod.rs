//! A policy to the Linux plan, three times: with namespaces, with the broker in their place, and with neither.

mod bpf;
mod brokered;
mod landlock;
mod seal;
mod syscalls;

use std::collections::BTreeSet;

use porta_plan::linux::{Arch, Broker, Confinement, Duties, Filter, Linux, Namespace, Refusal, Ruleset, Seal};
use porta_plan::{FileRule, Gap, Network, Platform, Policy, ProtectMode, Proxy};

use super::mounts;
use crate::Target;

/// The first Landlock ABI with each ability.
pub mod abi {
    pub const REFER: u8 = 2;
    pub const TRUNCATE: u8 = 3;
    pub const TCP: u8 = 4;
    pub const IOCTL_DEV: u8 = 5;
    pub const SCOPES: u8 = 6;
    pub const RESOLVE_UNIX: u8 = 9;
    pub const UDP: u8 = 10;
}

/// What one lowering is made from.
#[derive(Clone, Copy)]
struct Lowering<'a> {
    policy: &'a Policy,
    abi: u8,
    namespaces: bool,
    may_use_broker: bool,
}

pub fn assemble(linux: &mut Linux) {
    let all = [&mut linux.with_namespaces, &mut linux.without_namespaces, &mut linux.without_broker];
    let of_seal = linux.seal.iter_mut().flat_map(|seal| [&mut seal.loading.seccomp, &mut seal.running]);
    for filter in all.into_iter().chain(&mut linux.proxy).map(|confinement| &mut confinement.seccomp).chain(of_seal) {
        filter.program = bpf::assemble(&filter.refusals, linux.arch);
    }
}

pub fn lower(policy: &Policy, target: Target, arch: Arch) -> Linux {
    let (abi, mounts) = (target.landlock_abi, mounts::list(policy, target));
    let confine =
        |namespaces, may_use_broker| Lowering { policy, abi, namespaces, may_use_broker }.confinement(&mounts, arch);
    let mut namespaces = vec![Namespace::User, Namespace::Mount, Namespace::Pid, Namespace::Ipc];
    namespaces.extend(matches!(policy.network, Network::None | Network::Proxy(_)).then_some(Namespace::Network));
    let helper = Lowering { policy: &Policy::default(), abi, namespaces: false, may_use_broker: false };
    Linux {
        arch,
        landlock_abi: abi,
        namespaces,
        hide_bound_sockets: abi < abi::RESOLVE_UNIX,
        with_namespaces: confine(true, true),
        without_namespaces: confine(false, true),
        without_broker: confine(false, false),
        proxy: matches!(policy.network, Network::Proxy(_)).then(|| confine_proxy(helper, arch)),
        seal: seal::fits(policy).then(|| Seal {
            loading: of_helper(landlock::ruleset(helper, &[]), seal::loading()),
            running: filter(seal::running()),
        }),
        mounts,
    }
}

/// It may use the network and read what name lookups need. It may write nothing, and start nothing.
fn confine_proxy(helper: Lowering<'_>, arch: Arch) -> Confinement {
    of_helper(landlock::for_proxy(helper), syscalls::for_proxy(helper, arch))
}

fn of_helper(landlock: Ruleset, refusals: Vec<Refusal>) -> Confinement {
    Confinement { gaps: BTreeSet::new(), landlock, seccomp: filter(refusals), broker: None }
}

fn filter(refusals: Vec<Refusal>) -> Filter {
    Filter { refusals, program: Vec::new() }
}

impl Lowering<'_> {
    fn confinement(self, mounts: &[FileRule], arch: Arch) -> Confinement {
        Confinement {
            gaps: self.gaps(),
            landlock: landlock::ruleset(self, mounts),
            seccomp: filter(syscalls::refusals(self, arch)),
            broker: self.duties().map(|duties| Broker { duties, landlock: landlock::for_broker(self, mounts) }),
        }
    }

    /// `None` where the kernel can enforce everything alone.
    fn duties(self) -> Option<Duties> {
        let duties = Duties {
            writes: self.brokers_writes(),
            host: !self.namespaces,
            network: self.has_port_rules() || self.shares_loopback() || self.broker_closes_sockets(),
            explains: self.policy.explains,
        };
        (self.may_use_broker && duties != Duties::default()).then_some(duties)
    }

    fn brokers_writes(self) -> bool {
        self.may_use_broker && (!self.namespaces || self.policy.protect_mode == ProtectMode::Broker)
    }

    fn has_port_rules(self) -> bool {
        matches!(self.policy.network, Network::Ports { .. })
    }

    /// The network is closed, and there is no namespace to close it with.
    fn shares_loopback(self) -> bool {
        !self.namespaces && matches!(self.policy.network, Network::None | Network::Proxy(_))
    }

    fn broker_closes_sockets(self) -> bool {
        self.may_use_broker
            && self.abi < abi::RESOLVE_UNIX
            && (self.brokers_writes() || !self.policy.denied_sockets.is_empty())
    }

    fn gaps(self) -> BTreeSet<Gap> {
        let has_neither = !self.namespaces && !self.may_use_broker;
        let gaps = [
            (Gap::ClosedNames, self.policy.closed_names_on(Platform::Linux).next().is_some()),
            (Gap::FileMetadata, has_neither),
            (Gap::HostProcesses, has_neither),
            (Gap::HostSockets, has_neither && self.abi < abi::RESOLVE_UNIX),
            (Gap::NetworkPorts, has_neither && self.has_port_rules()),
            (Gap::PrivateTmp, has_neither && self.policy.private_tmp),
            (Gap::Proxy, has_neither && matches!(self.policy.network, Network::Proxy(_))),
            (
                Gap::UnauditedPorts,
                !self.namespaces && self.policy.network.proxy().is_some_and(Proxy::audits_host_ports),
            ),
        ];
        gaps.into_iter().filter(|&(_, opens)| opens).map(|(gap, _)| gap).collect()
    }
}
