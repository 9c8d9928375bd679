//! The settings of the WASM runtime, and the manifest as one more source of them.

use std::path::Path;

use porta_plan::wasm::{self, Budget, Capability, MAX_MANIFEST_BYTES, Manifest, Profile, Restart};
use serde::de::IgnoredAny;

use super::values::{self, Parsed, one_of};
use super::{Kind, Origin, Setting, Spelling};
use crate::{Host, Problem};

/// Any one of these makes the policy a policy for WASM.
#[derive(Clone, Debug)]
pub enum WasmSetting {
    Runtime,
    Module(String),
    Manifest(Spelling),
    Profile(Profile),
    Capability(Capability),
    Entry(String),
    Restart(Restart),
    Command(String),
    Budget(Budget, u64),
    Guards,
}

fn parsed(setting: WasmSetting) -> Parsed {
    Ok(Some(Setting::Wasm(setting)))
}

pub fn runtime(text: &str) -> Parsed {
    match one_of("runtime", text, &["native", "wasm"], |name| name)? {
        "native" => Ok(Some(Setting::Native)),
        _ => parsed(WasmSetting::Runtime),
    }
}

pub fn program(text: &str) -> Parsed {
    if wasm::is_module(text) { module(text) } else { Ok(Some(Setting::Command(values::program(text)?))) }
}

pub fn module(text: &str) -> Parsed {
    if !wasm::is_module(text) {
        return Err(Problem::new("a module's name ends in .wasm"));
    }
    parsed(WasmSetting::Module(values::program(text)?))
}

pub fn manifest(text: &str) -> Parsed {
    parsed(WasmSetting::Manifest(values::path(text)?))
}

pub fn profile(text: &str) -> Parsed {
    parsed(WasmSetting::Profile(one_of("profile", text, &Profile::ALL, Profile::name)?))
}

pub fn capability(text: &str) -> Parsed {
    parsed(WasmSetting::Capability(one_of("capability", text, &Capability::ALL, Capability::name)?))
}

pub fn entry(text: &str) -> Parsed {
    parsed(WasmSetting::Entry(values::argument(text)?))
}

pub fn restart(text: &str) -> Parsed {
    parsed(WasmSetting::Restart(one_of("restart policy", text, &Restart::ALL, Restart::name)?))
}

pub fn command(text: &str) -> Parsed {
    if wasm::raises_rights(text) {
        return Err(Problem::new("porta.exec never starts sudo, doas or pkexec").help("leave this out"));
    }
    parsed(WasmSetting::Command(values::program(text)?))
}

pub fn budget(budget: Budget, text: &str) -> Parsed {
    let most = if budget == Budget::StepLimit { u64::MAX } else { u32::MAX.into() };
    parsed(WasmSetting::Budget(budget, values::quantity(text, &format!("a number of {}", budget.unit()), 0..=most)?))
}

pub fn guards(_: &str) -> Parsed {
    parsed(WasmSetting::Guards)
}

/// What a manifest says of the policy.
#[derive(Default)]
pub struct Asked {
    pub capabilities: Option<Vec<(Capability, Origin)>>,
    pub entry: Option<(String, Origin)>,
}

/// The file at the absolute `path`, which messages call `name`.
pub fn read_manifest(path: &Path, name: &Path, host: &dyn Host) -> Result<Asked, Problem> {
    let name = name.display().to_string();
    let text =
        host.read(path, MAX_MANIFEST_BYTES).map_err(|error| Problem::new(format!("cannot read {name}: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    let manifest: Manifest<IgnoredAny> =
        serde_json::from_str(text).map_err(|error| Problem::new(format!("{name} is not a manifest: {error}")))?;
    let file = Origin::of_file(Kind::Project, name, text, path.parent().unwrap_or(path));
    // JSON values have no spans, so a line is found by its text.
    let origin = |key: &str, word: &str| {
        let start = text.find(&format!("\"{key}\"")).unwrap_or_default();
        let at = text[start..].find(&format!("\"{word}\"")).map(|at| start + at);
        file.narrow(at.map_or(0..0, |at| at..at + word.len() + 2))
    };
    let placed = |capability: Capability| (capability, origin("capabilities", capability.name()));
    Ok(Asked {
        capabilities: manifest.capabilities.map(|capabilities| capabilities.into_iter().map(placed).collect()),
        entry: manifest.entry.map(|entry| (entry.clone(), origin("entry", &entry))),
    })
}
