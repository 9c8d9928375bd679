//! What the command may do, with no word of how a target enforces it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::wasm::Wasm;
use crate::{Gap, Place, Platform, Proxy};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The program and its arguments, when a porta.toml names them.
    pub command: Vec<String>,
    pub reads: ReadPolicy,
    pub files: BTreeSet<FileRule>,
    /// What a launch puts in state directories.
    pub state_files: BTreeSet<(Place, StateFile)>,
    /// Unreadable wherever they lie, but for writable directories, and a file that is granted by name.
    pub closed_names: BTreeSet<ClosedName>,
    /// What steers the next run. These are protected, and no flag lifts that.
    pub sources: BTreeSet<Place>,
    /// Protected at the root of each writable mount.
    pub protected_names: BTreeSet<String>,
    /// Protected inside each git directory.
    pub repository_names: BTreeSet<String>,
    /// The git config keys that a new repository may set without being held. `*` stands for any one part.
    pub inert_git_config: Vec<String>,
    pub protect_mode: ProtectMode,
    /// List what was refused, when the run ends.
    pub explains: bool,
    /// The user is not told of a refused write to a path with one of these in it.
    pub quiet_names: BTreeSet<String>,
    pub private_tmp: bool,
    pub network: Network,
    /// Patterns of host sockets that must be closed for the whole run, or the run refused.
    pub denied_sockets: BTreeSet<String>,
    /// Applied in order to an empty environment.
    pub env: Vec<EnvRule>,
    pub limits: BTreeMap<Limit, u32>,
    pub accepted_gaps: BTreeSet<Gap>,
    /// `None` in a policy for native programs.
    pub wasm: Option<Wasm>,
}

impl Policy {
    pub fn closed_names_on(&self, platform: Platform) -> impl Iterator<Item = &str> {
        self.closed_names.iter().filter(move |closed| platform.takes(closed.only)).map(|closed| &*closed.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadPolicy {
    #[default]
    Open,
    HomeClosed,
    Strict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProtectMode {
    /// Free, but a name that is absent can be created, and is held afterwards.
    #[default]
    Mounts,
    Broker,
}

impl ProtectMode {
    pub const ALL: [Self; 2] = [Self::Mounts, Self::Broker];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Mounts => "mounts",
            Self::Broker => "broker",
        }
    }
}

impl ReadPolicy {
    pub const ALL: [Self; 3] = [Self::Open, Self::HomeClosed, Self::Strict];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::HomeClosed => "home-closed",
            Self::Strict => "strict",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileRule {
    pub effect: Effect,
    pub place: Place,
    pub lookup: Lookup,
    pub only: Option<Platform>,
}

impl FileRule {
    pub fn new(effect: Effect, place: Place, lookup: Lookup) -> Self {
        Self { effect, place, lookup, only: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClosedName {
    /// A final `*` stands for anything.
    pub name: String,
    pub only: Option<Platform>,
}

/// Of several for one path, the first that can be made is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StateFile<P = Place> {
    /// A protected symlink to a file of the user's.
    Link(P),
    /// The run's own copy of such a file, made again when the user's is newer.
    Copy(P),
    /// The text to start from.
    Seed(String),
}

/// What a rule does to its path and everything beneath. Of two rules on one path, the earlier variant is asked first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Device,
    ReadOnly,
    Write,
    /// A filesystem of the run's own, in place of the host's.
    Fresh(Fresh),
    /// Readable, even inside a closed path.
    Read,
    /// Readable because the read policy says so.
    System,
    /// Left out of what the read policy opens. Unlike a closed path, it gives way to any mount.
    Unlisted,
    /// A Unix socket of the host that the command may connect to.
    Socket,
    /// The launch finds the git repositories here and protects them.
    Repositories,
    Protect,
    Close,
    /// Covered because it holds the host's sockets, on a kernel that has no other way to close them.
    HideSockets,
}

impl Effect {
    /// Whether it is one that `-v` gives.
    pub fn is_mount(self) -> bool {
        matches!(self, Self::Write | Self::ReadOnly)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fresh {
    Dev,
    Proc,
    Pts,
    Shm,
    Tmp,
}

/// How the launch finds a rule's path, and what it does when the path is not as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lookup {
    /// Absent, or reached through a symlink: the run is refused.
    Required,
    /// Absent: nothing is granted. Reached through a symlink: the run is refused.
    Optional,
    /// A symlink itself, never what it points to.
    Link,
    /// Symlinks are followed, and the path may be absent.
    Follow,
    /// A state directory. Absent: the launch makes it. Reached through a symlink: the run is refused.
    Made,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    #[default]
    Open,
    None,
    /// TCP to these ports of any host, and listening on those.
    Ports {
        connect: BTreeSet<u16>,
        bind: BTreeSet<u16>,
    },
    /// A network of the run's own, from which only the proxy leads out.
    Proxy(Box<Proxy>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EnvRule {
    /// The caller's variable, if it is set.
    Pass(String),
    /// Each of the caller's variables whose name starts like this.
    PassPrefix(String),
    Set {
        name: String,
        value: String,
    },
    /// Set to `prefix`, and then the path.
    Path {
        name: String,
        prefix: String,
        place: Place,
    },
    /// Read at launch, because such files hold secrets.
    File {
        place: Place,
        lookup: Lookup,
    },
    /// The caller's variable, which must be set.
    Secret(String),
    /// Its value travels in the [`Handoff`](crate::Handoff).
    LiteralSecret(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Timeout,
    MaxCpu,
    MaxProcs,
    MaxFileSize,
    MaxMemoryMb,
}

impl Limit {
    pub const ALL: [Self; 5] = [Self::Timeout, Self::MaxCpu, Self::MaxProcs, Self::MaxFileSize, Self::MaxMemoryMb];

    /// The flag and porta.toml key that sets it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::MaxCpu => "max-cpu",
            Self::MaxProcs => "max-procs",
            Self::MaxFileSize => "max-file-size",
            Self::MaxMemoryMb => "max-memory-mb",
        }
    }

    pub const fn unit(self) -> &'static str {
        match self {
            Self::Timeout | Self::MaxCpu => "seconds",
            Self::MaxProcs => "processes",
            Self::MaxFileSize | Self::MaxMemoryMb => "MiB",
        }
    }
}
