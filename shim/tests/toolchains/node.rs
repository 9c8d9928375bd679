//! The `node` preset.

use super::{Lab, Toolchain};
use crate::support::host::has_program;

pub(super) const NPM: Toolchain = Toolchain {
    preset: "node",
    install: "",
    project: include_str!("projects/npm.sh"),
    build: "npm install; npm run build; npm test",
    clean: "rm -rf node_modules built.json",
    offline: "npm ci --offline; npm run build; npm test",
    passed: "# pass 1",
    complaint: "/home/.npm",
};

#[test]
fn npm_builds_and_then_needs_no_registry() {
    need!(has_program("npm"), "npm");
    in_own_network!();
    NPM.builds_and_then_needs_no_registry();
}

#[test]
fn npm_builds_under_stricter_policies() {
    need!(has_program("npm"), "npm");
    in_own_network!();
    NPM.builds_under_stricter_policies();
}

#[test]
fn npm_runs_tests_that_start_processes() {
    need!(has_program("npm"), "npm");
    in_own_network!();
    let lab = Lab::new();
    let project = r#"echo '{"scripts": {"test": "node test.js"}}' > package.json
        echo 'require("child_process").execFile("echo", ["passed"], (_, out) => console.log(out))' > test.js"#;
    lab.sh(project).ok();
    for flags in ["--preset node", "--preset node --no-net"] {
        lab.run(flags, "npm test --silent").ok().prints("passed");
    }
}
