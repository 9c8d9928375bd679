//! What a guest may import, and what it then reaches.

use super::random_component;
use crate::support::{Started, World};

/// WASI's errnos.
const ACCES: i32 = 2;
const BADF: i32 = 8;

#[test]
fn stdio_streams_and_the_exit_code_is_kept() {
    let world = World::with_guests();
    let mut cat = Started::of(&mut world.shell("echo started; exec porta run $MODE cat.wasm"));
    assert_eq!([cat.ask("one"), cat.ask("two")], ["one", "two"]);
    cat.finish().exits(8);
    world.sh("head -c 200 /dev/zero | porta run cat.wasm > /dev/null").exits(200);
    world.sh("head -c 256 /dev/zero | porta run cat.wasm > /dev/null").exits(1);
    world.sh("porta run cat.wasm").ok();
}

#[test]
fn a_refusal_lists_every_import_and_the_smallest_grant() {
    let world = World::with_guests();
    let ran = world.sh("porta run strings.wasm --report report.json");
    ran.refused("environ_get: needs env").says("environ_sizes_get: needs env").says("add --capability env\n");
    assert_eq!(world.json("report.json")["outcome"], "not-started");
    world.sh("porta run strings.wasm --profile worker").refused("needs env");
    world.sh("porta run strings.wasm --capability env").ok();
}

#[test]
fn unknown_imports_are_refused_under_every_profile_before_the_start_function_runs() {
    let world = World::new();
    let guest = |module: &str, name: &str| {
        let import = format!(r#"(import "{module}" "{name}" (func (result i32)))"#);
        world.add_guest(
            "g",
            &format!(r#"(module {import} (func $trap unreachable) (start $trap) (func (export "_start")))"#),
        );
        world.sh("porta run g.wasm --profile full")
    };
    guest("wasi_snapshot_preview1", "sched_yield").exits(134).says("the guest trapped");
    guest("env", "sched_yield").refused("env.sched_yield: unsupported host import");
    guest("wasi_snapshot_preview1", "fork").refused("unsupported host import");
    guest("porta", "exec_command").refused("go through porta.exec");
    guest("\\1b[2J", "x").refused("\\u{1b}[2J.x");
}

#[test]
fn components_of_both_versions_run_under_the_same_check() {
    let world = World::new();
    for version in ["0.2.0", "0.3.0"] {
        world.add_guest("good", &random_component(version, 0));
        world.add_guest("bad", &random_component(version, 1));
        world.sh("porta run good.wasm").refused(&format!("wasi:random/random@{version}: needs random"));
        world.sh("porta run $MODE good.wasm --profile worker").ok();
        world.sh("porta run bad.wasm --profile worker").exits(1);
        world.sh("porta run good.wasm --profile worker --max-memory 2").exits(137);
        world.sh("porta run good.wasm --profile worker --step-limit 1").exits(152);
        world.sh("porta run good.wasm --profile worker --entry run").refused("leave the entry out");
    }
    world.add_guest("other", &random_component("0.2.0", 0).replace("wasi:random/random", "wasi:keyvalue/store"));
    world.sh("porta run other.wasm --profile full").refused("wasi:keyvalue/store@0.2.0: unsupported host import");
}

#[test]
fn the_guest_gets_its_arguments_and_only_the_variables_that_are_named() {
    let world = World::with_guests();
    let script = "KEY=1 OTHER=2 porta run ./strings.wasm --capability env --env-pass KEY -e A='b c' \
        --env-file /dev/stdin -- -h 'x y' | tr '\\0' '|'";
    world.sh(&format!("echo FILE=3 | {script}")).prints("strings.wasm|-h|x y|A=b c|FILE=3|KEY=1|");
}

#[test]
fn the_guests_variables_do_not_act_on_the_runtime() {
    let world = World::with_guests();
    assert!(world.sh("LD_SHOW_AUXV=1 /bin/true").stdout.contains("AT_PAGESZ"));
    let strings = |flags: &str| world.sh(&format!("porta run strings.wasm --capability env {flags} | tr '\\0' '|'"));
    strings("-e LD_SHOW_AUXV=1").prints("strings.wasm|LD_SHOW_AUXV=1|");
    strings("").prints("strings.wasm|");
}

#[test]
fn writing_takes_fs_write_and_a_writable_mount() {
    let world = World::with_guests().with("printf old > notes; mkdir kept; printf old > kept/notes");
    let files = |flags: &str, word: &str| world.sh(&format!("porta run $MODE files.wasm {flags} -- {word}"));
    files("--capability fs", "r3notes").exits(BADF);
    files("--capability fs -v .", "r3notes").ok().prints("old");
    let refused = [
        ("--capability fs -v .", "w3notes"),
        ("--capability fs -v .", "w4notes"),
        ("--profile full -v .:ro", "w3notes"),
        ("--profile full -v . -v kept:ro", "w3kept/notes"),
        ("--profile full -v .", "w3../outside/notes"),
    ];
    for (flags, word) in refused {
        assert!(matches!(files(flags, word).status.code(), Some(1..124)), "{flags} {word}");
    }
    assert_eq!([world.read("notes"), world.read("kept/notes")], ["old", "old"]);
    assert!(!world.has("../outside/notes"));
    files("--capability fs,fs.write -v .", "w3notes").ok();
    assert_eq!(world.read("notes"), "new");
}

#[test]
fn the_sandbox_of_the_system_lies_around_the_guest() {
    let world = World::with_guests().with("mkdir ~/.ssh; echo key > ~/.ssh/id; echo open > ~/notes; echo old > .envrc");
    let files =
        |flags: &str, word: &str| world.sh(&format!("porta run $MODE files.wasm --profile full {flags} -- {word}"));
    files("-v ~:ro", "r3notes").ok().prints("open");
    files("-v ~:ro", "r3.ssh/id").exits(ACCES).prints("");
    files("-v .", "w3plain").ok();
    assert!(!files("-v .", "w3.envrc").status.success());
    assert_eq!(world.read(".envrc"), "old\n");
}

#[test]
fn a_guest_starts_under_every_read_policy_and_with_no_home() {
    let world = World::with_guests();
    for flags in ["--read-policy strict", "--read-policy home-closed", "--deny-read ~/.local", "--why"] {
        world.sh(&format!("echo hi | porta run $MODE cat.wasm {flags}")).exits(3).prints("hi");
    }
    world.sh("echo hi | HOME=/nonexistent porta run $MODE cat.wasm --read-policy strict").exits(3).prints("hi");
}

#[test]
fn no_run_can_write_the_compiled_code() {
    let world = World::with_guests().with("porta run cat.wasm");
    world.sh("ls ~/.local/state/porta/code | wc -l").prints("1");
    world.run("-v ~", "touch ~/.local/state/other").ok();
    world.run("-v ~", "for code in ~/.local/state/porta/code/*; do echo >> $code; done").denied();
    world.run("-v ~", "mv ~/.local/state ~/.local/moved").denied();
    world.add_guest("cat", r#"(module (func (export "_start") unreachable))"#);
    world.sh("porta run cat.wasm").exits(134);
}

#[test]
fn what_is_no_module_is_refused() {
    let world = World::with_guests().with("echo '(module)' > text.wasm; head -c 100 cat.wasm > cut.wasm");
    world.add_guest("invalid", r#"(module (func (export "_start") (i32.const 1)))"#);
    world.sh("porta run absent.wasm").refused("cannot read absent.wasm");
    world.sh("porta run text.wasm").refused("text.wasm is not a WASM module");
    world.sh("porta run cut.wasm").refused("cut.wasm is not a WASM module");
    world.sh("porta run invalid.wasm").refused("cannot compile invalid.wasm");
}
