//! The `rust` preset.

use super::{Lab, Toolchain};
use crate::support::host::has_program;

pub(super) const CARGO: Toolchain = Toolchain {
    preset: "rust",
    install: r#"ln -s "$REAL_RUSTUP" ~/.rustup
        ln -s "$(dirname "$(PATH=$REAL_PATH; command -v rustup)")" ~/.cargo/bin"#,
    project: include_str!("projects/cargo.sh"),
    build: "cargo test",
    clean: "rm -rf target",
    offline: "cargo test --offline",
    passed: "test greets ... ok",
    complaint: "no matching package named `greeting`",
};

#[test]
fn cargo_builds_and_then_needs_no_registry() {
    need!(has_program("rustup"), "rustup");
    in_own_network!();
    CARGO.builds_and_then_needs_no_registry();
}

#[test]
fn cargo_builds_under_stricter_policies() {
    need!(has_program("rustup"), "rustup");
    in_own_network!();
    CARGO.builds_under_stricter_policies();
}

#[test]
fn cargo_builds_from_a_stored_plan() {
    need!(has_program("rustup"), "rustup");
    in_own_network!();
    let lab = Lab::new();
    let _registry = lab.publish(&CARGO, "http");
    let ran = lab.sh("porta compile $MODE -v . --preset rust -o plan.bin && porta-exec plan.bin -- cargo test");
    assert!(ran.ok().stdout.contains(CARGO.passed), "{ran:#?}");
}

#[test]
fn another_project_can_neither_read_nor_write_the_cache() {
    need!(has_program("rustup"), "rustup");
    in_own_network!();
    let lab = Lab::new();
    let _registry = lab.publish(&CARGO, "http");
    let found = lab.run("--preset rust", "cargo fetch; ls $CARGO_HOME/registry/src/*/greeting-1.0.0/src/lib.rs");
    let source = found.ok().stdout.trim_end();
    // The same last name, which is a part of the state directory's.
    lab.sh("mkdir ../outside/project").ok();
    for script in [format!("cat {source}"), format!("echo >> {source}"), format!("touch {source}.new")] {
        let run = format!("porta run $MODE -v . --preset rust -- sh -c '{script}'");
        lab.sh(&format!("cd ../outside/project && {run}")).denied().prints("");
        lab.sh(&run).ok();
    }
}
