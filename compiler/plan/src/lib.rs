//! The plan: everything that the compiler and the shim share. Nothing here touches the host.
#![forbid(unsafe_code)]

pub mod codec;
pub mod env_file;
pub mod linux;
pub mod macos;
pub mod sbpl;
pub mod wasm;

mod decide;
mod gap;
mod host;
mod place;
mod policy;
mod printable;
mod proxy;
mod system;

use std::collections::BTreeMap;
use std::ffi::CString;

use serde::{Deserialize, Serialize};

pub use decide::{Access, Rule, Rules, Verdict};
pub use gap::Gap;
pub use host::{Endpoint, Host, why_guarded};
pub use place::{Place, RawPath, Root, Roots};
pub use policy::{
    ClosedName, Effect, EnvRule, FileRule, Fresh, Limit, Lookup, Network, Policy, ProtectMode, ReadPolicy, StateFile,
};
pub use printable::{Printable, Quoted};
pub use proxy::{Binding, Credential, CredentialSource, HostRule, Manner, Pattern, Proxy, Word};
pub use system::{Platform, System};

/// The exit code of everything that is refused before the command starts.
pub const REFUSED: u8 = 125;
/// Under `$HOME`: the trust store and compiled code. Every policy protects it.
pub const STATE: &str = ".local/state/porta";
/// Under `$HOME`: each project's `$STATE`.
pub const PROJECT_STATES: &str = ".local/share/porta";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// What the roots were when the plan was compiled.
    pub roots: Roots,
    /// What the command may do, on any target.
    pub policy: Policy,
    pub lowering: Lowering,
}

/// How one system enforces the policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lowering {
    Linux(Box<linux::Linux>),
    Macos(macos::Macos),
}

impl Lowering {
    pub fn system(&self) -> System {
        match self {
            Self::Linux(linux) => System::Linux(linux.arch),
            Self::Macos(_) => System::Macos,
        }
    }

    /// The policy's file rules, with those that the system itself needs.
    pub fn files(&self) -> &[FileRule] {
        match self {
            Self::Linux(linux) => &linux.mounts,
            Self::Macos(macos) => &macos.files,
        }
    }

    pub fn seal(&self) -> Option<&linux::Seal> {
        if let Self::Linux(linux) = self { linux.seal.as_ref() } else { None }
    }

    /// For a process that needs less than the plan gives. `/tmp` stays as it is.
    pub fn make_mounts_read_only(&mut self) {
        let files = match self {
            Self::Linux(linux) => &mut linux.mounts,
            Self::Macos(macos) => &mut macos.files,
        };
        files.retain(|rule| rule.effect != Effect::Repositories);
        for rule in files.iter_mut().filter(|rule| (rule.effect, rule.lookup) == (Effect::Write, Lookup::Required)) {
            rule.effect = Effect::ReadOnly;
        }
    }
}

/// What `porta run` hands to `porta-exec` beside the plan. It lives in memory and is never stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Handoff {
    /// The values of the plan's [`EnvRule::LiteralSecret`] rules.
    pub secrets: BTreeMap<String, String>,
    /// The caller's command line, split where a flag can be inserted.
    pub command_line: Option<(String, String)>,
    /// From `porta-exec` to `porta-broker`: the command's environment, since an env file may be readable only once.
    pub environment: Option<Vec<CString>>,
    /// And why the host refused namespaces, if it has.
    pub no_namespaces: Option<String>,
    pub task: wasm::Task,
    /// From `porta-wasm`: itself and the guest's code, which it must be able to read inside under any read policy.
    pub readable: Vec<RawPath>,
    /// And the module's manifest, since the plan may have been compiled with no module.
    pub steering: Option<RawPath>,
    /// The run ends with the `porta-wasm` that started it, and refusals and ceilings go to the report alone.
    pub is_delegated: bool,
}
