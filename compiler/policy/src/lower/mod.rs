//! A policy to what one system enforces.

mod linux;
pub mod macos;
pub mod mounts;

use porta_plan::{Gap, Lowering, Platform, Policy, System};

use crate::{Subject, Target};

pub fn lower(policy: &Policy, target: Target) -> Lowering {
    let mut lowering = unassembled(policy, target);
    if let Lowering::Linux(linux) = &mut lowering {
        linux::assemble(linux);
    }
    lowering
}

/// With no BPF programs, which the text does not show.
pub fn unassembled(policy: &Policy, target: Target) -> Lowering {
    match target.system {
        System::Linux(arch) => Lowering::Linux(linux::lower(policy, target, arch).into()),
        System::Macos => Lowering::Macos(macos::lower(policy, target)),
    }
}

/// The rules that no host of this platform can enforce.
pub fn certain_gaps(policy: &Policy, platform: Platform) -> Vec<(Gap, Subject)> {
    let by_name = |name: &str| (Gap::ClosedNames, Subject::ClosedName(name.into()));
    match platform {
        Platform::Linux => policy.closed_names_on(platform).map(by_name).collect(),
        Platform::Macos => macos::gaps(policy).collect(),
    }
}
