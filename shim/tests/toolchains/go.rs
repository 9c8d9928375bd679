//! The `go` preset.

use super::Toolchain;
use crate::support::host::has_program;

const GO: Toolchain = Toolchain {
    preset: "go",
    install: "",
    project: include_str!("projects/go.sh"),
    build: "export GOPROXY=http://registry.test GONOSUMDB=code.test; go mod tidy; go build; go test -v",
    clean: "rm -f demo",
    offline: "export GOPROXY=off; go build; go test -v -count 1",
    passed: "PASS: TestGreets",
    // Either of its two caches can be the first that it fails to make.
    complaint: "/home/",
};

#[test]
fn go_builds_and_then_needs_no_registry() {
    need!(has_program("go"), "go");
    in_own_network!();
    GO.builds_and_then_needs_no_registry();
}

#[test]
fn go_builds_under_stricter_policies() {
    need!(has_program("go"), "go");
    in_own_network!();
    GO.builds_under_stricter_policies();
}
