//! The `java` preset.

use std::path::Path;

use super::Toolchain;
use crate::support::host::has_program;

const MAVEN: Toolchain = Toolchain {
    preset: "java",
    install: "",
    project: include_str!("projects/maven.sh"),
    build: "mvn --batch-mode --no-transfer-progress test",
    clean: "rm -rf target",
    offline: "mvn --batch-mode --offline test",
    passed: "Tests run: 1, Failures: 0, Errors: 0",
    complaint: "Could not create local repository",
};

fn has_maven() -> bool {
    let has_plugin =
        |name| Path::new(&format!("/usr/share/maven-repo/org/apache/maven/plugins/maven-{name}-plugin")).exists();
    has_program("mvn") && ["compiler", "resources", "surefire"].into_iter().all(has_plugin)
}

#[test]
fn maven_builds_and_then_needs_no_registry() {
    need!(has_maven(), "Maven and Debian's plugins for it");
    in_own_network!();
    MAVEN.builds_and_then_needs_no_registry();
}

#[test]
fn maven_builds_under_stricter_policies() {
    need!(has_maven(), "Maven and Debian's plugins for it");
    in_own_network!();
    MAVEN.builds_under_stricter_policies();
}
