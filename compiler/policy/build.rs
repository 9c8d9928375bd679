//! Lists `presets/` for the compiler to build in, so that adding a preset takes no Rust.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../presets");
    println!("cargo::rerun-if-changed={}", directory.display());
    let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort();
    let row = |path: &Path| {
        format!("BuiltIn {{ name: {:?}, text: include_str!({path:?}) }},", path.file_stem().unwrap_or_default())
    };
    let rows: String = paths.iter().map(|path| row(path)).collect();
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("presets.rs"), format!("&[{rows}]"))
}
