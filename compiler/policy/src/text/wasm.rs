//! The lines of a plan that start with `wasm`, written and read.

use porta_plan::wasm::{Budget, Capability, Restart, Wasm};
use porta_plan::{Place, Quoted};

use super::Add;
use super::parse::named;
use crate::{Subject, WasmSubject};

pub fn each_rule(wasm: &Wasm, add: Add<'_>) {
    let mut add =
        |line: String, subject: WasmSubject| add(format_args!("wasm {line}"), &|| Subject::Wasm(subject.clone()));
    add("runtime".into(), WasmSubject::Runtime);
    for &capability in &wasm.capabilities {
        add(format!("capability {}", capability.name()), WasmSubject::Capability(capability));
    }
    wasm.manifest.iter().for_each(|place| add(format!("manifest {place}"), WasmSubject::Manifest));
    wasm.entry.iter().for_each(|entry| add(format!("entry {}", Quoted(entry)), WasmSubject::Entry));
    add(format!("restart {}", wasm.restart.name()), WasmSubject::Restart);
    for command in &wasm.commands {
        add(format!("exec {}", Quoted(command)), WasmSubject::Command(command.clone()));
    }
    for (&budget, value) in &wasm.budgets {
        add(format!("limit {} {value}", budget.name()), WasmSubject::Budget(budget));
    }
    if wasm.guards {
        add("guards".into(), WasmSubject::Guards);
    }
}

pub fn read(wasm: &mut Wasm, words: &[&str], last_place: Option<Place>) -> Option<()> {
    match *words {
        ["runtime"] => {}
        ["capability", name] => _ = wasm.capabilities.insert(named(name, &Capability::ALL, Capability::name)?),
        ["manifest", _] => wasm.manifest = Some(last_place?),
        ["entry", entry] => wasm.entry = Some(entry.into()),
        ["restart", name] => wasm.restart = named(name, &Restart::ALL, Restart::name)?,
        ["exec", command] => _ = wasm.commands.insert(command.into()),
        ["limit", name, value] => {
            _ = wasm.budgets.insert(named(name, &Budget::ALL, Budget::name)?, value.parse().ok()?)
        }
        ["guards"] => wasm.guards = true,
        _ => return None,
    }
    Some(())
}
