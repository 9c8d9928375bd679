//! The one source type. Flags, porta.toml and presets all parse to a list of [`Entry`].

mod credentials;
mod file;
mod hosts;
mod keys;
mod origin;
mod presets;
mod values;
mod wasm;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use porta_plan::{Binding, Gap, HostRule, Limit, Manner, ProtectMode, ReadPolicy, StateFile, System};

pub use file::read_project_file;
pub(crate) use hosts::{binding, host_rule, not_a_port_rule};
pub use keys::{KEYS, Key, Shape};
pub use origin::{Kind, Origin};
pub use presets::{BUILT_IN, BuiltIn};
pub(crate) use presets::{Entries, with_presets};
pub use values::port;
pub use wasm::WasmSetting;
pub(crate) use wasm::{Asked, read_manifest};

use crate::Problems;

#[derive(Clone, Debug)]
pub struct Entry {
    pub setting: Setting,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Setting {
    Command(String),
    Argument(String),
    /// The command is no WASM module.
    Native,
    Wasm(WasmSetting),
    Preset(PresetName),
    /// The porta.toml that other entries came from.
    Source(PathBuf),
    Mount {
        path: Spelling,
        writable: bool,
    },
    /// What a porta.toml mounts when it has no `mounts`.
    DefaultMount,
    ReadPolicy(ReadPolicy),
    DenyRead(Spelling),
    DenyName(String),
    AllowRead(Spelling),
    /// Readable under `home-closed`.
    InHome(Spelling),
    /// Readable under every read policy.
    Tool(Spelling),
    /// A variable that names a path in a state directory.
    State {
        name: String,
        prefix: String,
        path: String,
    },
    StateDirectory(Spelling),
    /// What a launch puts at a path in a state directory.
    StateFile(String, StateFile<Spelling>),
    /// For `porta init` alone.
    Init(Init),
    Protect(Protected),
    Unprotect(Protected),
    RepositoryName(String),
    QuietName(String),
    ProtectMode(ProtectMode),
    Why,
    PrivateTmp,
    AllowDevice(Spelling),
    NoNet,
    AllowPort(u16),
    /// `--allow-net` with a host, or for every port, which only a WASM policy takes.
    AllowHosts(Vec<HostRule>),
    AllowBind(u16),
    HostPort(u16),
    Publish(u16),
    LoopbackOnly,
    NamedHostsOnly,
    ProxyAllow(HostRule),
    ProxyDeny(HostRule),
    ProxyQuiet(HostRule),
    ProxyResolve(HostRule, SocketAddr),
    ProxyAudit(Spelling),
    ProxyAuthority(Spelling),
    Credential {
        name: String,
        source: Option<CredentialSpelling>,
        bindings: Vec<Binding>,
        manner: Manner,
    },
    AllowUnix(Spelling),
    DenyUnix(regex_lite::Regex),
    LookupSocket(Spelling),
    CoverSockets(Spelling),
    Env {
        name: String,
        value: String,
    },
    EnvFile(Spelling),
    EnvPass(String),
    /// With no value, it comes from the caller's environment.
    Secret {
        name: String,
        value: Option<String>,
    },
    Limit(Limit, u32),
    AcceptGap(Gap),
    Target(System),
    LandlockAbi(u8),
}

#[derive(Clone, Debug)]
pub enum Init {
    /// A project that has this file wants the preset.
    Detect(String),
    Command(String),
    Argument(String),
}

/// A path as it was written.
#[derive(Clone, Debug)]
pub enum Spelling {
    UnderHome(PathBuf),
    /// Absolute, or relative to its origin's directory.
    Plain(PathBuf),
}

#[derive(Clone, Debug)]
pub enum CredentialSpelling {
    Env(String),
    File(Spelling),
    Command(Vec<String>),
    Keychain { service: String, account: Option<String> },
}

#[derive(Clone, Debug)]
pub enum Protected {
    Name(String),
    Path(Spelling),
}

#[derive(Clone, Debug)]
pub enum PresetName {
    None,
    BuiltIn(&'static BuiltIn),
    File(Spelling),
}

impl Spelling {
    pub fn absolute(&self, origin: &Origin, home: &Path) -> PathBuf {
        match self {
            Self::UnderHome(path) => home.join(path),
            Self::Plain(path) => origin.directory().join(path),
        }
    }
}

/// Parses one use of a flag, typed in `directory`.
pub fn read_flag(key: &Key, value: &str, directory: &Path, entries: &mut Vec<Entry>, problems: &mut Problems) {
    key.read(value, &Origin::of_flag(key, value, directory), entries, problems);
}

/// Something that the command line says with a bare `word`, and no flag.
pub fn read_word(setting: Setting, word: &str, directory: &Path) -> Entry {
    Entry { setting, origin: Origin::of_word(word, directory) }
}
