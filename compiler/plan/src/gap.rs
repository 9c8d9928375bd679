//! The parts of a policy that some hosts cannot enforce. Each refuses the run unless the plan accepts it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    ClosedNames,
    ClosedPaths,
    FileMetadata,
    HostProcesses,
    HostSockets,
    MaxProcs,
    NetworkPorts,
    PrivateTmp,
    ProtectedNames,
    Proxy,
    PublishedPorts,
    ReadOnlyMounts,
    UnauditedPorts,
}

impl Gap {
    pub const ALL: [Self; 13] = [
        Self::ClosedNames,
        Self::ClosedPaths,
        Self::FileMetadata,
        Self::HostProcesses,
        Self::HostSockets,
        Self::MaxProcs,
        Self::NetworkPorts,
        Self::PrivateTmp,
        Self::ProtectedNames,
        Self::Proxy,
        Self::PublishedPorts,
        Self::ReadOnlyMounts,
        Self::UnauditedPorts,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::ClosedNames => "closed-names",
            Self::ClosedPaths => "closed-paths",
            Self::FileMetadata => "file-metadata",
            Self::HostProcesses => "host-processes",
            Self::HostSockets => "host-sockets",
            Self::MaxProcs => "max-procs",
            Self::NetworkPorts => "network-ports",
            Self::PrivateTmp => "private-tmp",
            Self::ProtectedNames => "protected-names",
            Self::Proxy => "proxy",
            Self::PublishedPorts => "published-ports",
            Self::ReadOnlyMounts => "read-only-mounts",
            Self::UnauditedPorts => "unaudited-ports",
        }
    }

    /// What the command can do once the gap is accepted.
    pub const fn consequence(self) -> &'static str {
        match self {
            Self::ClosedNames => "a file that is closed by its name can be read",
            Self::ClosedPaths => "a closed path inside a writable directory can be read and written",
            Self::FileMetadata => "the modes, times and attributes of your files can be changed anywhere",
            Self::HostProcesses => "your other processes can be seen, and their shared memory reached",
            Self::HostSockets => "the host's Unix sockets can be reached",
            Self::MaxProcs => "any number of processes can be started",
            Self::NetworkPorts => {
                "a random port can be listened on, and before Linux 6.7 every TCP port can be reached"
            }
            Self::PrivateTmp => "/tmp is the host's",
            Self::ProtectedNames => "protected names, git hooks and git config can be written",
            Self::Proxy => "the proxy cannot be reached, so the network is closed altogether",
            Self::PublishedPorts => "a published port can be reached from other machines",
            Self::ReadOnlyMounts => "a read-only mount inside a writable directory can be written",
            Self::UnauditedPorts => "a connection to localhost:PORT is not in the audit file",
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
