//! Manifests and profiles as rules of the plan, and the commands around them.

use crate::support::World;

#[test]
fn a_manifest_grants_and_a_profile_wins_over_it() {
    let world = World::with_guests();
    let manifest =
        r#"printf '\357\273\277{\r\n "capabilities": ["io", "process", "env"]\r\n}\r\n' > strings.manifest.json"#;
    world.sh(&format!("{manifest}; porta run strings.wasm")).ok();
    world.sh("porta run strings.wasm --profile worker").refused("needs env");
    world
        .sh("porta explain strings.wasm | grep 'capability env' | grep -o 'strings.*'")
        .prints("strings.manifest.json:2");
    world.sh("mv strings.manifest.json other.json; porta run strings.wasm --manifest other.json").ok();
    world.sh("porta explain strings.wasm --json -- x > explained.json").ok();
    assert_eq!(world.json("explained.json")["args"], serde_json::json!(["x"]));
    world.sh("porta run strings.wasm --manifest absent.json").refused("cannot read absent.json");
    for (text, reason) in
        [(r#"{"capabilities": ["root"]}"#, "root"), (r#"{"capabilites": []}"#, "capabilites"), ("", "EOF")]
    {
        world
            .sh(&format!("echo '{text}' > cat.manifest.json; porta run cat.wasm"))
            .refused("is not a manifest")
            .says(reason);
    }
}

#[test]
fn a_guest_cannot_write_its_own_manifest() {
    let world = World::with_guests();
    let write = |flags: &str, name: &str| {
        world
            .sh(&format!("porta run files.wasm -v . --profile full {flags} -- w3{name}.manifest.json"))
            .status
            .success()
    };
    assert!(write("", "other") && !write("", "files") && !write("--manifest tools.manifest.json", "files"));
    world.sh("porta compile -v . --profile full -o any.bin && porta-exec any.bin -- files.wasm w3plain").ok();
    assert!(!world.sh("porta-exec any.bin -- files.wasm w3files.manifest.json").status.success());
    assert!(!write("--manifest tools.manifest.json", "tools") && !world.has("files.manifest.json"));
}

#[test]
fn a_stored_plan_keeps_the_capabilities_that_it_was_compiled_with() {
    let world = World::with_guests().with("porta compile $MODE cat.wasm -o small.bin; porta compile -o native.bin");
    world.sh("echo hi | porta-exec small.bin").exits(3).prints("hi");
    world.sh(r#"echo '{"capabilities": ["io", "process", "env"]}' > strings.manifest.json"#).ok();
    world.sh("porta-exec small.bin -- strings.wasm").refused("needs env");
    world
        .sh("porta compile --profile full -o full.bin && porta-exec --report report.json full.bin -- strings.wasm")
        .ok();
    assert_eq!(world.json("report.json")["outcome"], "exited");
    world.sh("porta-exec native.bin -- cat.wasm").refused("the plan is for native programs");
}

#[test]
fn diff_and_the_lock_file_know_the_guests_rules() {
    let world = World::with_guests().with("porta init wasm cat.wasm; porta compile --lock; cp porta.toml old.toml");
    world.sh("echo hi | porta up").exits(3).prints("hi");
    world.sh("porta diff porta.plan porta.toml").ok();
    world.sh(r#"echo '{"capabilities": ["io", "process", "fs", "fs.write"]}' > cat.manifest.json"#).ok();
    let gains = world.sh("porta diff porta.plan porta.toml").exits(1).stdout.clone();
    assert!(gains.contains("can now read the mounts (fs)  (cat.manifest.json:1)"), "{gains}");
    assert!(gains.contains("can now write $PROJECT"), "{gains}");
    world.sh("porta up").refused("porta.plan");

    let all = "capabilities = ['exec']\nallow-exec = ['ls']\nstep-limit = 10_000_000_000\nrestart = 'always'\n[guards]";
    world.sh(&format!("echo \"{all}\" >> porta.toml; porta compile --lock && porta diff porta.plan porta.toml")).ok();
    world.sh("grep -c 'wasm guards\\|max-calls 60\\|wasm exec ls\\|step-limit 10000000000' porta.plan").prints("4");
    let gains = world.sh("porta diff porta.plan old.toml").exits(1).stdout.clone();
    assert!(gains.contains("go past 60 calls") && gains.contains("can no longer start ls"), "{gains}");
}

#[test]
fn a_flag_that_does_not_apply_is_an_error() {
    let world = World::with_guests();
    world.sh("porta run true --profile full").refused("this is for WASM");
    world.sh("porta run cat.wasm --guards").refused("`porta serve` alone");
    world.sh("porta serve tools.wasm --restart always").refused("does not apply");
    world.sh("porta serve tools.wasm --allow-exec ls").refused("add `--capability exec`");
    world.sh("porta run cat.wasm --proxy-allow api.test").refused("add `--capability net`");
    world.sh("porta run cat.wasm --proxy-allow api.test --capability net").ok();
    world.sh("porta serve --step-limit 5").refused("does not apply");
    world.sh("porta learn cat.wasm").ok();
    world.sh("porta init wasm ls").refused("does not fit");
}

#[test]
fn build_writes_the_manifest_that_validate_asks_for() {
    let world = World::with_guests();
    let listing = world.sh("porta inspect files.wasm | tr -s ' '").stdout;
    assert!(
        listing.contains("wasi_snapshot_preview1.path_open fs\n") && listing.contains("Exports\n memory\n _start"),
        "{listing}"
    );
    world.sh("porta validate files.wasm").exits(1).says("add --capability fs");
    world.sh("porta build files.wasm && porta validate files.wasm").ok();
    assert_eq!(world.json("files.manifest.json")["capabilities"], serde_json::json!(["io", "fs", "process"]));
    world.sh("porta build tools.wasm").refused("File exists");
    assert_eq!(world.json("tools.manifest.json")["version"], "1.2.3");
}
