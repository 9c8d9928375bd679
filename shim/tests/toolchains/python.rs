//! The `python` preset.

use super::Toolchain;
use crate::support::World;
use crate::support::host::has_program;

pub(super) const PIP: Toolchain = Toolchain {
    preset: "python",
    install: "",
    project: include_str!("projects/python.sh"),
    build: "python3 -m venv .venv; .venv/bin/pip install -r requirements.txt; .venv/bin/python -m unittest -v 2>&1",
    clean: "rm -rf .venv",
    // pip asks an index again each time, so this names the file.
    offline: "python3 -m venv .venv
        .venv/bin/pip install --retries 0 --trusted-host registry.test \
            http://registry.test/greeting-1.0-py3-none-any.whl
        .venv/bin/python -m unittest -v 2>&1",
    passed: ") ... ok",
    complaint: "Connection refused",
};

pub(super) const UV: Toolchain = Toolchain {
    install: r#"uv=$(PATH=$REAL_PATH; command -v uv); ln -L "$uv" ~/.local/bin || cp "$uv" ~/.local/bin"#,
    build: "uv run python -m unittest -v 2>&1",
    offline: "uv run --offline python -m unittest -v 2>&1",
    complaint: "/home/.cache/uv",
    ..PIP
};

pub(super) fn has_venv() -> bool {
    World::new().bare_python("import ensurepip").status.success()
}

#[test]
fn pip_builds_and_then_needs_no_registry() {
    need!(has_venv(), "python3-venv");
    in_own_network!();
    PIP.builds_and_then_needs_no_registry();
}

#[test]
fn pip_builds_under_stricter_policies() {
    need!(has_venv(), "python3-venv");
    in_own_network!();
    PIP.builds_under_stricter_policies();
}

#[test]
fn uv_builds_and_then_needs_no_registry() {
    need!(has_program("uv"), "uv");
    in_own_network!();
    UV.builds_and_then_needs_no_registry();
}

#[test]
fn uv_builds_under_stricter_policies() {
    need!(has_program("uv"), "uv");
    in_own_network!();
    UV.builds_under_stricter_policies();
}

#[test]
fn a_virtual_environment_needs_no_preset() {
    need!(has_venv(), "python3-venv");
    World::new().run("-v . --no-net", "python3 -m venv env && env/bin/pip --version").ok();
}
