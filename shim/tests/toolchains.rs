//! Real builds. They run as whoever runs the tests, whose toolchains they use.

use std::env;

use crate::support::host::has_program;
use crate::support::{Ran, World};

fn with_toolchains(world: &World, script: &str) -> Ran {
    let mut command = world.shell(script);
    let home = env::var("HOME").unwrap();
    command.env("PATH", format!("{}/bin:{}", world.root.display(), env::var("PATH").unwrap()));
    Ran::of(command.env("RUSTUP_HOME", env::var("RUSTUP_HOME").unwrap_or(format!("{home}/.rustup"))))
}

#[test]
fn cargo_builds_from_a_stored_plan() {
    need!(has_program("cargo"), "cargo");
    let world = World::of(None);
    let script = "cargo init -q --name demo && porta compile $MODE -v . --env-pass RUSTUP_HOME -o plan.bin &&
        porta-exec plan.bin -- cargo build --offline && target/debug/demo";
    with_toolchains(&world, script).ok().prints("Hello, world!");
}

#[test]
fn npm_runs_tests_that_start_processes() {
    need!(has_program("npm"), "npm");
    let world = World::of(None).with(
        r#"echo '{"scripts": {"test": "node test.js"}}' > package.json
           echo 'require("child_process").execFile("echo", ["passed"], (_, out) => console.log(out))' > test.js"#,
    );
    for network in ["", "--no-net"] {
        let script = format!("porta run $MODE -v . {network} -e npm_config_update_notifier=false -- npm test --silent");
        with_toolchains(&world, &script).ok().prints("passed");
    }
}

#[test]
fn python_makes_a_virtual_environment() {
    let world = World::new();
    need!(world.bare_python("import ensurepip").status.success(), "python3-venv");
    world.run("-v . --no-net", "python3 -m venv env && env/bin/pip --version").ok();
}
