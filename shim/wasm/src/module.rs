//! A .wasm file's imports and exports, read without compiling it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use porta_exec::Context;
use porta_plan::Printable;
use porta_plan::wasm::{Capability, Wasm};
use serde::{Deserialize, Serialize};
use wasmparser::{Encoding, Parser, Payload};

use crate::capabilities;

const MAX_BYTES: usize = 1 << 30;
pub const START: &str = "_start";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Core,
    Component,
    /// It exports the `run` of WASI 0.3.
    AsyncComponent,
}

pub struct Module {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub kind: Kind,
    pub imports: Vec<Import>,
    pub exports: Vec<String>,
}

pub struct Import {
    pub name: String,
    /// `None` if no capability gives it.
    pub needs: Option<&'static [Capability]>,
}

impl Module {
    pub fn read(path: &Path) -> Result<Self, String> {
        let cannot = || format!("cannot read {}", Printable(path));
        let bytes = File::open(path).and_then(|file| porta_layout::read_limited(file, MAX_BYTES)).context(cannot)?;
        let mut module =
            Self { path: path.to_owned(), bytes, kind: Kind::Core, imports: Vec::new(), exports: Vec::new() };
        let problem = if module.bytes.starts_with(b"\0asm") {
            module.list().err().map(|error| error.to_string())
        } else {
            Some("it does not start like one".into())
        };
        problem.map_or(Ok(module), |problem| {
            Err(format!("{} is not a WASM module: {}", Printable(path), Printable(problem)))
        })
    }

    /// What a component's own modules import comes from the component, so only the outermost level counts.
    fn list(&mut self) -> wasmparser::Result<()> {
        let mut depth = 0;
        for payload in Parser::new(0).parse_all(&self.bytes) {
            match payload? {
                Payload::Version { encoding, .. } => {
                    depth += 1;
                    if encoding == Encoding::Component {
                        self.kind = Kind::Component;
                    }
                }
                Payload::End(_) => depth -= 1,
                _ if depth > 1 => {}
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let wasmparser::Import { module, name, .. } = import?;
                        let needs = capabilities::of_function(module, name);
                        self.imports.push(Import { name: format!("{module}.{name}"), needs });
                    }
                }
                Payload::ComponentImportSection(section) => {
                    for import in section {
                        let name = import?.name.name;
                        self.imports.push(Import { name: name.into(), needs: capabilities::of_interface(name) });
                    }
                }
                Payload::ExportSection(section) => section
                    .into_iter()
                    .try_for_each(|export| export.map(|export| self.exports.push(export.name.into())))?,
                Payload::ComponentExportSection(section) => section
                    .into_iter()
                    .try_for_each(|export| export.map(|export| self.exports.push(export.name.name.into())))?,
                _ => {}
            }
        }
        if self.kind == Kind::Component && self.exports.iter().any(|name| name.starts_with("wasi:cli/run@0.3.")) {
            self.kind = Kind::AsyncComponent;
        }
        Ok(())
    }

    pub fn needs(&self) -> BTreeSet<Capability> {
        self.imports.iter().filter_map(|import| import.needs).flatten().copied().collect()
    }

    pub fn check(&self, rules: &Wasm) -> Result<(), String> {
        self.check_imports(&rules.capabilities)?;
        let (name, entry) = (Printable(&self.path), rules.entry.as_deref());
        let is_command = self.exports.iter().any(|export| export.starts_with("wasi:cli/run@"));
        match (self.kind, entry) {
            (Kind::Core, _) if self.exports.iter().any(|export| export == entry.unwrap_or(START)) => Ok(()),
            (Kind::Core, _) => Err(format!(
                "{name} does not export {}; name another with --entry, from those that `porta inspect` lists",
                Printable(entry.unwrap_or(START))
            )),
            (_, Some(_)) => Err(format!("{name} is a component, which starts at wasi:cli/run; leave the entry out")),
            _ if is_command => Ok(()),
            _ => Err(format!("{name} is a component that does not export wasi:cli/run")),
        }
    }

    pub fn check_imports(&self, given: &BTreeSet<Capability>) -> Result<(), String> {
        let refused = |import: &Import| {
            let reason = match import.needs {
                None if import.name.starts_with("porta.") => {
                    "unsupported host import; commands and requests go through porta.exec and porta.http of `porta serve`".into()
                }
                None => "unsupported host import".into(),
                Some(needs) if needs.iter().all(|need| given.contains(need)) => return None,
                Some(needs) => format!("needs {}", listed(needs.iter().filter(|need| !given.contains(need)))),
            };
            Some(format!("\n  {}: {reason}", Printable(&import.name)))
        };
        let lines: String = self.imports.iter().filter_map(refused).collect();
        if lines.is_empty() {
            return Ok(());
        }
        let remedy = match self.imports.iter().all(|import| import.needs.is_some()) {
            true => format!("To run it, add --capability {}", listed(self.needs().difference(given))),
            false => "No capability would let it run".into(),
        };
        Err(format!("{} imports what it may not:{lines}\n{remedy}", Printable(&self.path)))
    }
}

pub fn listed<'a>(capabilities: impl IntoIterator<Item = &'a Capability>) -> String {
    capabilities.into_iter().map(|capability| capability.name()).collect::<Vec<_>>().join(",")
}
