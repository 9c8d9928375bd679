//! Links all but the proxy and porta-wasm statically under a plain `cargo build` or `cargo install`: the loader would cost a fifth of a
//! launch, and `porta-exec` must run wherever it is copied.
//!
//! rustc names the C libraries after `-Bdynamic`, so `-static` alone does nothing. Linker scripts of the same names,
//! earlier on the search path, lead it to the archives instead.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=shim/exec/link.rs");
    let is = |key: &str, value: &str| env::var(key).is_ok_and(|found| found.split(',').any(|found| found == value));
    if !is("CARGO_CFG_TARGET_OS", "linux")
        || !is("CARGO_CFG_TARGET_ENV", "gnu")
        || is("CARGO_CFG_TARGET_FEATURE", "crt-static")
    {
        return Ok(());
    }
    let directory = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    fs::write(directory.join("libc.so"), "GROUP(-l:libc.a -l:libgcc_eh.a -l:libgcc.a)\n")?;
    fs::write(directory.join("libm.so"), "GROUP(-l:libm.a)\n")?;
    for merged in ["dl", "gcc_s", "pthread", "rt", "util"] {
        fs::write(directory.join(format!("lib{merged}.so")), "/* part of libc.a */\n")?;
    }
    for argument in [&format!("-L{}", directory.display()), "-static", "-no-pie"] {
        // The proxy stays dynamic, to resolve names as the host does.
        for binary in ["porta", "porta-exec", "porta-broker"] {
            println!("cargo::rustc-link-arg-bin={binary}={argument}");
        }
    }
    // So does porta-wasm, but it has too many pointers to relocate at each start.
    println!("cargo::rustc-link-arg-bin=porta-wasm=-no-pie");
    if is("PROFILE", "release") {
        // Nothing unwinds, and the tables for it are a twelfth of the file.
        let script = directory.join("no-unwinding.ld");
        let tables = "*(EXCLUDE_FILE(*crt*.o) .eh_frame) *(.gcc_except_table*)";
        fs::write(&script, format!("SECTIONS {{ /DISCARD/ : {{ {tables} }} }} INSERT AFTER .text;\n"))?;
        println!("cargo::rustc-link-arg-bin=porta-exec=-Wl,-T,{}", script.display());
    }
    Ok(())
}
