//! What a WASM guest may do, and what `porta serve` offers beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Place;

pub const MAX_MANIFEST_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wasm {
    pub capabilities: BTreeSet<Capability>,
    /// The export that a module starts at, if not `_start`.
    pub entry: Option<String>,
    pub restart: Restart,
    /// Where `porta serve` finds the guest's tools, resources and prompts.
    pub manifest: Option<Place>,
    /// What `porta.exec` may start.
    pub commands: BTreeSet<String>,
    /// One that is absent has no limit.
    pub budgets: BTreeMap<Budget, u64>,
    /// End a client that repeats itself or keeps failing.
    pub guards: bool,
}

impl Wasm {
    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    pub fn has_files(&self) -> bool {
        self.has(Capability::Fs) || self.has(Capability::FsWrite)
    }

    pub fn budget(&self, budget: Budget) -> Option<u64> {
        self.budgets.get(&budget).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Capability {
    Io,
    Fs,
    #[serde(rename = "fs.write")]
    FsWrite,
    Process,
    Env,
    Clock,
    Random,
    Net,
    Exec,
}

impl Capability {
    pub const ALL: [Self; 9] =
        [Self::Io, Self::Fs, Self::FsWrite, Self::Process, Self::Env, Self::Clock, Self::Random, Self::Net, Self::Exec];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Io => "io",
            Self::Fs => "fs",
            Self::FsWrite => "fs.write",
            Self::Process => "process",
            Self::Env => "env",
            Self::Clock => "clock",
            Self::Random => "random",
            Self::Net => "net",
            Self::Exec => "exec",
        }
    }

    /// What it lets the guest do.
    pub const fn ability(self) -> &'static str {
        match self {
            Self::Io => "use stdin, stdout and stderr",
            Self::Fs => "read the mounts",
            Self::FsWrite => "write the mounts",
            Self::Process => "read its arguments and exit",
            Self::Env => "read its variables",
            Self::Clock => "read the clock and sleep",
            Self::Random => "get random bytes",
            Self::Net => "use the network",
            Self::Exec => "offer porta.exec",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    AiAgent,
    Worker,
    Full,
}

impl Profile {
    pub const ALL: [Self; 3] = [Self::AiAgent, Self::Worker, Self::Full];

    pub const fn name(self) -> &'static str {
        match self {
            Self::AiAgent => "ai-agent",
            Self::Worker => "worker",
            Self::Full => "full",
        }
    }

    pub const fn capabilities(self) -> &'static [Capability] {
        match self {
            Self::AiAgent => &[Capability::Io, Capability::Process],
            Self::Worker => &[Capability::Io, Capability::Process, Capability::Clock, Capability::Random],
            Self::Full => &Capability::ALL,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    #[default]
    No,
    OnFailure,
    Always,
}

impl Restart {
    pub const ALL: [Self; 3] = [Self::No, Self::OnFailure, Self::Always];
    pub const MAX_TIMES: usize = 3;

    pub const fn name(self) -> &'static str {
        match self {
            Self::No => "no",
            Self::OnFailure => "on-failure",
            Self::Always => "always",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Budget {
    StepLimit,
    MaxMemory,
    CommandTimeout,
    ToolTimeout,
    MaxCalls,
}

impl Budget {
    pub const ALL: [Self; 5] =
        [Self::StepLimit, Self::MaxMemory, Self::CommandTimeout, Self::ToolTimeout, Self::MaxCalls];

    /// The flag and porta.toml key that sets it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::StepLimit => "step-limit",
            Self::MaxMemory => "max-memory",
            Self::CommandTimeout => "command-timeout",
            Self::ToolTimeout => "tool-timeout",
            Self::MaxCalls => "max-calls",
        }
    }

    pub const fn unit(self) -> &'static str {
        match self {
            Self::StepLimit => "steps",
            Self::MaxMemory => "pages of 64 KiB",
            Self::CommandTimeout | Self::ToolTimeout => "seconds",
            Self::MaxCalls => "calls",
        }
    }
}

/// `NAME.manifest.json`. `Json` stands for the parts that grant nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest<Json: Default> {
    pub schema_version: Json,
    pub name: Option<String>,
    pub version: Option<String>,
    pub description: Option<String>,
    pub entry: Option<String>,
    pub capabilities: Option<BTreeSet<Capability>>,
    pub wasi_imports: Vec<Json>,
    pub tools: Vec<Json>,
    pub resources: Vec<Json>,
    pub prompts: Vec<Json>,
}

/// What `porta-wasm` is asked to do with a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Task {
    #[default]
    Run,
    Serve,
    Validate,
}

pub fn is_module(program: impl AsRef<OsStr>) -> bool {
    program.as_ref().as_encoded_bytes().ends_with(b".wasm")
}

pub fn manifest_of(module: &Path) -> PathBuf {
    module.with_extension("manifest.json")
}

/// These exist to gain rights, so `porta.exec` never starts them.
pub fn raises_rights(command: &str) -> bool {
    Path::new(command).file_name().is_some_and(|name| ["sudo", "doas", "pkexec"].iter().any(|one| name == *one))
}
