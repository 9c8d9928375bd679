//! The guest's capabilities, budgets and built-in tools.

use porta_plan::wasm::Wasm;
use porta_plan::{Policy, Quoted};

use super::files::shown;
use super::{Area, Change};
use crate::{Subject, WasmSubject};

pub fn gains(old: &Policy, new: &Policy) -> Vec<Change> {
    match (&old.wasm, &new.wasm) {
        // A native program can do all that a guest can.
        (None, _) => Vec::new(),
        (Some(_), None) => {
            vec![change(Area::Capabilities, "run with no check of capabilities".into(), WasmSubject::Runtime)]
        }
        (Some(old), Some(new)) => between(old, new),
    }
}

fn change(area: Area, ability: String, subject: WasmSubject) -> Change {
    Change::new(area, ability, Subject::Wasm(subject))
}

fn between(old: &Wasm, new: &Wasm) -> Vec<Change> {
    let mut changes = Vec::new();
    for &capability in new.capabilities.difference(&old.capabilities) {
        let ability = format!("{} ({})", capability.ability(), capability.name());
        changes.push(change(Area::Capabilities, ability, WasmSubject::Capability(capability)));
    }
    for command in new.commands.difference(&old.commands) {
        let ability = format!("start {} through porta.exec", Quoted(command));
        changes.push(change(Area::Capabilities, ability, WasmSubject::Command(command.clone())));
    }
    for (&budget, &value) in
        old.budgets.iter().filter(|(budget, old)| new.budget(**budget).is_none_or(|new| new > **old))
    {
        let ability = format!("go past {value} {} (--{})", budget.unit(), budget.name());
        changes.push(change(Area::Ceilings, ability, WasmSubject::Budget(budget)));
    }
    if old.guards && !new.guards {
        changes.push(change(Area::Ceilings, "repeat a call, or fail, without end".into(), WasmSubject::Guards));
    }
    let manifest = new.manifest.as_ref().map_or("no manifest".into(), shown);
    let sideways = [
        (
            old.entry != new.entry,
            format!("start at {}", Quoted(new.entry.as_deref().unwrap_or("_start"))),
            WasmSubject::Entry,
        ),
        (old.restart != new.restart, format!("run with --restart {}", new.restart.name()), WasmSubject::Restart),
        (old.manifest != new.manifest, format!("offer the tools of {manifest}"), WasmSubject::Manifest),
    ];
    let sideways = sideways.into_iter().filter(|(differs, ..)| *differs);
    changes.extend(sideways.map(|(_, ability, subject)| change(Area::Command, ability, subject).sideways()));
    changes
}
