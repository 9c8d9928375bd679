//! The parts of a policy that some hosts cannot enforce. Each refuses the run unless the plan accepts it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    ClosedPaths,
    FileMetadata,
    HostProcesses,
    HostSockets,
    NetworkPorts,
    PrivateTmp,
    ProtectedNames,
    Proxy,
    ReadOnlyMounts,
}

impl Gap {
    pub const ALL: [Self; 9] = [
        Self::ClosedPaths,
        Self::FileMetadata,
        Self::HostProcesses,
        Self::HostSockets,
        Self::NetworkPorts,
        Self::PrivateTmp,
        Self::ProtectedNames,
        Self::Proxy,
        Self::ReadOnlyMounts,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::ClosedPaths => "closed-paths",
            Self::FileMetadata => "file-metadata",
            Self::HostProcesses => "host-processes",
            Self::HostSockets => "host-sockets",
            Self::NetworkPorts => "network-ports",
            Self::PrivateTmp => "private-tmp",
            Self::ProtectedNames => "protected-names",
            Self::Proxy => "proxy",
            Self::ReadOnlyMounts => "read-only-mounts",
        }
    }

    /// What the command can do once the gap is accepted.
    pub const fn consequence(self) -> &'static str {
        match self {
            Self::ClosedPaths => "a closed path inside a writable directory can be read and written",
            Self::FileMetadata => "the modes, times and attributes of your files can be changed anywhere",
            Self::HostProcesses => "your other processes can be seen, and their shared memory reached",
            Self::HostSockets => "the host's Unix sockets can be reached",
            Self::NetworkPorts => {
                "a random port can be listened on, and before Linux 6.7 every TCP port can be reached"
            }
            Self::PrivateTmp => "/tmp is the host's",
            Self::ProtectedNames => "protected names, git hooks and git config can be written",
            Self::Proxy => "the proxy cannot be reached, so the network is closed altogether",
            Self::ReadOnlyMounts => "a read-only mount inside a writable directory can be written",
        }
    }

    /// The gaps as `--accept-gap` takes them.
    pub fn list(gaps: impl IntoIterator<Item = Self>) -> String {
        gaps.into_iter().map(Self::name).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
