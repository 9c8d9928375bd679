//! `porta inspect`, `validate` and `build`.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use porta_exec::{Context, say};
use porta_plan::Printable;
use porta_plan::wasm::{Capability, Manifest, Wasm, manifest_of};
use serde_json::Value;

use crate::Outcome;
use crate::module::{Kind, Module, listed};

pub fn inspect(path: &Path) -> Outcome {
    let module = Module::read(path)?;
    let kind = match module.kind {
        Kind::Core => "a module",
        Kind::Component => "a component",
        Kind::AsyncComponent => "a WASI 0.3 component",
    };
    let imports = module.imports.iter().map(|import| {
        format!("  {:<48} {}\n", Printable(&import.name).to_string(), import.needs.map_or("unsupported".into(), listed))
    });
    let exports = module.exports.iter().map(|name| format!("  {}\n", Printable(name)));
    let (imports, exports) = (imports.collect::<String>(), exports.collect::<String>());
    print(&format!("{} is {kind}.\n\nImports\n{imports}\nExports\n{exports}", Printable(path)))
}

pub fn validate(module: &Module, rules: &Wasm) -> Outcome {
    match module.check(rules) {
        Ok(()) => print(&format!("Every import of {} is allowed.\n", Printable(&module.path))),
        Err(refusal) => {
            say(refusal);
            Ok(1)
        }
    }
}

pub fn build(path: &Path) -> Outcome {
    let module = Module::read(path)?;
    module.check_imports(&Capability::ALL.into())?;
    let manifest = Manifest::<Value> {
        schema_version: "1.0".into(),
        name: path.file_stem().map(|stem| stem.to_string_lossy().into()),
        capabilities: Some(module.needs()),
        wasi_imports: module.imports.iter().map(|import| import.name.clone().into()).collect(),
        ..Manifest::default()
    };
    let (text, path) =
        (serde_json::to_string_pretty(&manifest).context(|| "cannot print the manifest")?, manifest_of(path));
    let written = File::create_new(&path).and_then(|mut file| writeln!(file, "{text}"));
    written.context(|| format!("cannot write {}", Printable(&path)))?;
    print(&format!("Wrote {}, which grants: {}\n", Printable(&path), listed(&module.needs())))
}

fn print(text: &str) -> Outcome {
    std::io::stdout().write_all(text.as_bytes()).map(|()| 0).context(|| "cannot write to stdout")
}
