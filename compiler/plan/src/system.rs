//! What a plan can be made for.

use serde::{Deserialize, Serialize};

use crate::linux::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux(Arch),
    Macos,
}

/// What a preset can mark a rule as being for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Platform {
    Linux,
    Macos,
}

impl System {
    pub const ALL: [Self; 3] = [Self::Linux(Arch::X86_64), Self::Linux(Arch::Aarch64), Self::Macos];

    /// This machine, if plans can be made for it.
    pub const HOST: Option<Self> = if cfg!(target_os = "macos") {
        Some(Self::Macos)
    } else if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        Some(Self::Linux(Arch::X86_64))
    } else if cfg!(all(target_os = "linux", target_arch = "aarch64", target_endian = "little")) {
        Some(Self::Linux(Arch::Aarch64))
    } else {
        None
    };

    pub const fn name(self) -> &'static str {
        match self {
            Self::Linux(Arch::X86_64) => "linux-x86_64",
            Self::Linux(Arch::Aarch64) => "linux-aarch64",
            Self::Macos => "macos",
        }
    }

    pub const fn platform(self) -> Platform {
        match self {
            Self::Linux(_) => Platform::Linux,
            Self::Macos => Platform::Macos,
        }
    }
}

impl Platform {
    pub const ALL: [Self; 2] = [Self::Linux, Self::Macos];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::Macos => "macos",
        }
    }

    /// Whether a rule with this mark holds here.
    pub fn takes(self, only: Option<Self>) -> bool {
        only.is_none_or(|only| only == self)
    }
}
