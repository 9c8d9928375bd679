//! A policy to the Linux plan, twice: with namespaces, and for hosts that refuse them.

mod bpf;
mod landlock;
mod mounts;
mod syscalls;

use std::collections::BTreeSet;

use porta_plan::linux::{Confinement, Filter, Linux, Namespace};
use porta_plan::{Gap, Network, Policy};

use crate::resolve::{Notes, Subject};
use crate::{Problem, Problems, Target};

/// The first Landlock ABI with each ability.
mod abi {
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
}

pub fn lower(policy: &Policy, notes: &mut Notes, target: Target, problems: &mut Problems) -> Linux {
    let abi = target.landlock_abi;
    let on_any_host = kernel_gaps(policy, notes, abi, problems);
    let mounts = mounts::list(policy, abi, notes);
    let confine = |namespaces| {
        let lowering = Lowering { policy, abi, namespaces };
        let refusals = syscalls::refusals(lowering, target.arch);
        Confinement {
            gaps: on_any_host.iter().copied().chain(namespace_gaps(lowering)).collect(),
            landlock: landlock::ruleset(lowering, &mounts),
            seccomp: Filter { program: bpf::assemble(&refusals, target.arch), refusals },
        }
    };
    let mut namespaces = vec![Namespace::User, Namespace::Mount, Namespace::Pid, Namespace::Ipc];
    namespaces.extend(matches!(policy.network, Network::None | Network::Proxy(_)).then_some(Namespace::Network));
    Linux {
        arch: target.arch,
        landlock_abi: abi,
        namespaces,
        hide_bound_sockets: abi < abi::RESOLVE_UNIX,
        with_namespaces: confine(true),
        without_namespaces: confine(false),
        proxy: matches!(policy.network, Network::Proxy(_)).then(|| confine_proxy(target)),
        mounts,
    }
}

/// It may use the network and read what name lookups need. It may write nothing, and start nothing.
fn confine_proxy(target: Target) -> Confinement {
    let lowering = Lowering { policy: &Policy::default(), abi: target.landlock_abi, namespaces: false };
    let refusals = syscalls::for_proxy(lowering, target.arch);
    Confinement {
        gaps: BTreeSet::new(),
        landlock: landlock::for_proxy(lowering),
        seccomp: Filter { program: bpf::assemble(&refusals, target.arch), refusals },
    }
}

/// The rules that this Landlock ABI cannot enforce. Each is an error unless its gap is accepted.
fn kernel_gaps(policy: &Policy, notes: &Notes, abi: u8, problems: &mut Problems) -> BTreeSet<Gap> {
    let mut gaps = BTreeSet::new();
    for (subject, origin) in &notes.origins {
        let (gap, needs, kernel, instead) = match subject {
            Subject::Connect(_) if policy.network != Network::None => {
                (Gap::NetworkPorts, abi::TCP, "6.7", "use --no-net")
            }
            Subject::DeniedSockets(_) => {
                (Gap::HostSockets, abi::RESOLVE_UNIX, "7.1", "leave it out (sockets bound at launch are closed anyway)")
            }
            _ => continue,
        };
        if abi >= needs {
            continue;
        }
        gaps.insert(gap);
        if !policy.accepted_gaps.contains(&gap) {
            let message =
                format!("this rule needs Landlock ABI {needs} (Linux {kernel}), and the plan is for ABI {abi}");
            let help = format!("use a newer kernel, {instead}, or accept the gap `{gap}`: {}", gap.consequence());
            problems.push(Problem::new(message).at(origin).help(help));
            problems.gaps.insert(gap);
        }
    }
    gaps
}

fn namespace_gaps(lowering: Lowering<'_>) -> impl Iterator<Item = Gap> {
    let Lowering { policy, abi, namespaces } = lowering;
    let gaps = [
        (Gap::FileMetadata, true),
        (Gap::HostProcesses, true),
        (Gap::HostSockets, abi < abi::RESOLVE_UNIX),
        (Gap::PrivateTmp, policy.private_tmp),
        (Gap::Proxy, matches!(policy.network, Network::Proxy(_))),
    ];
    gaps.into_iter().filter(move |&(_, opens)| opens && !namespaces).map(|(gap, _)| gap)
}
