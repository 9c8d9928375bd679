//! All that the process inside the sandbox is told about its guest.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use porta_exec::Context;
use porta_plan::Printable;
use porta_plan::linux::Instruction;
use porta_plan::wasm::{Budget, Capability, Restart, Wasm};
use serde::{Deserialize, Serialize};

use crate::module::{Kind, Module};
use crate::sandbox::{Mount, Sandbox};

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// The guest's first argument.
    pub name: String,
    pub module: PathBuf,
    /// With no cache, the module is compiled at each start.
    pub compiled: Option<PathBuf>,
    pub kind: Kind,
    pub is_served: bool,
    pub capabilities: BTreeSet<Capability>,
    pub entry: Option<String>,
    pub restart: Restart,
    pub fuel: Option<u64>,
    pub pages: Option<u64>,
    pub mounts: Vec<Mount>,
    /// The working directory, if it lies in a mount.
    pub directory: Option<Mount>,
    /// The filter to apply once the guest is loaded.
    pub seal: Option<Vec<Instruction>>,
}

impl Job {
    pub fn new(module: &Module, rules: &Wasm, sandbox: &Sandbox, is_served: bool) -> Result<Self, String> {
        let as_given =
            |mount: Mount| Mount { is_writable: mount.is_writable && rules.has(Capability::FsWrite), ..mount };
        let mounts: Vec<_> = sandbox.mounts().filter(|_| rules.has_files()).map(as_given).collect();
        if let Some(mount) = mounts.iter().find(|mount| mount.path.is_file()) {
            return Err(format!("a guest can be given directories only, and {} is a file", Printable(&mount.path)));
        }
        let directory = std::env::current_dir().ok().and_then(|directory| sandbox.mounted(directory));
        Ok(Self {
            name: module.path.file_name().unwrap_or_default().to_string_lossy().into(),
            module: module.path.canonicalize().context(|| format!("cannot find {}", Printable(&module.path)))?,
            compiled: None,
            kind: module.kind,
            is_served,
            capabilities: rules.capabilities.clone(),
            entry: rules.entry.clone(),
            restart: rules.restart,
            fuel: rules.budget(Budget::StepLimit),
            pages: rules.budget(Budget::MaxMemory),
            mounts,
            directory: directory.filter(|_| rules.has_files()).map(as_given),
            seal: sandbox.plan.lowering.seal().map(|seal| seal.running.program.clone()),
        })
    }

    pub fn encode(&self) -> Result<String, String> {
        serde_json::to_string(self).context(|| "WASI takes only UTF-8 paths")
    }

    pub fn decode(word: &OsStr) -> Result<Self, String> {
        serde_json::from_slice(word.as_encoded_bytes()).context(|| "porta-wasm is started by porta")
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}
