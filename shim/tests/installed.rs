//! What any copy of the binaries must do. `scripts/check-install.sh` runs these against each package.

use crate::support::host::has_program;
use crate::support::{HOST, Ran, Started, World};
use crate::terminal::drive;

#[test]
fn it_runs_a_command_the_proxy_and_a_module() {
    in_own_network!();
    let world = World::new().with("git init -q; echo page > ../outside/index.html");
    world.add_guests();
    world.run("-v . --no-net", "git status --short && touch made").ok();
    world.run("-v . --no-net", "touch ../outside/made").denied();

    let _server = Started::of(&mut world.shell("exec python3 -um http.server -d ../outside -b 127.0.0.1 8080"));
    let flags = "--proxy-allow a.test:80 --proxy-resolve '*.test:80=127.0.0.1:8080'";
    world.run(flags, "curl -sf http://a.test").ok().prints("page");
    world.run(flags, "curl -sf http://b.test").exits(22);

    world.sh("echo through | porta run $MODE cat.wasm").exits(8).prints("through");
}

#[test]
fn helpers_are_taken_from_beside_the_binary_and_never_from_path() {
    let world = World::new().with(
        r#"mkdir planted ../alone; cp ../bin/porta ../alone; ln -s ../bin/porta ../outside/porta
        for name in exec broker proxy wasm; do printf '#!/bin/sh\ntouch $ROOT/ran\n' > planted/porta-$name; done; chmod +x planted/*"#,
    );
    world.add_guests();
    let with_planted = |script| world.sh(&format!("PATH=$PWD/planted:$PATH; {script}"));
    with_planted("../outside/porta run --why --proxy-allow a.test -- true && ../outside/porta run cat.wasm").ok();
    with_planted("../alone/porta run -- true").refused("must lie beside porta");
    assert!(!world.has("../ran"));
    with_planted("porta-exec").ok();
    assert!(world.has("../ran"));
}

#[test]
fn the_shim_and_a_plan_work_alone_in_an_empty_chroot() {
    need!(HOST.is_root && has_program("chroot"), "root, for a chroot");
    // porta is the static program, and writing its manual is what it does.
    let world = World::of(None).with("mkdir -p root/work; cp ../bin/porta-exec root; cp ../bin/porta root/program");
    let run = |flags: &str, directory: &str| {
        world.sh(&format!(
            "(cd root/work && porta compile -v . {flags} -o ../plan.bin) && PATH=$PATH:/usr/sbin &&
            chroot root /porta-exec --project /work /plan.bin -- /program manual {directory}"
        ))
    };
    // The kernel gives a chroot no namespaces, and the broker was left behind.
    let refusal = run("", "/work/man");
    let accepted = refusal.refused("Or accept these gaps").stderr.lines().last().unwrap();
    run(accepted, "/work/man").ok();
    run(accepted, "/man").exits(125).says("Permission denied");
    assert!(world.has("root/work/man/porta-run.1") && !world.has("root/man"));
}

#[test]
fn with_no_proc_no_process_outlives_the_run() {
    need!(HOST.is_root, "root, for a mount namespace");
    if HOST.pretends {
        // The filter that refuses porta its namespaces would refuse this test's too.
        return;
    }
    in_own_network!();
    let world = World::of(None)
        .with("porta compile --accept-gap file-metadata,host-processes,host-sockets,protected-names -o plan.bin");
    let script =
        "unshare --mount sh -c 'mount -t tmpfs none /proc; porta-exec plan.bin -- sh -c \"sleep 600 & echo started\"'";
    Ran::of(&mut world.shell(script)).ok().prints("started");
    assert_eq!(world.processes(), [""; 0]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let world = World::new();
    for command in ["--help", "compile", "explain", "presets", "schema", "check", "completions bash"] {
        let code = format!(
            "import os, subprocess\nreader, writer = os.pipe(); os.close(reader)
ran = subprocess.run('porta {command}'.split(), stdout=writer, restore_signals=SIGPIPE_KILLS); print(ran.returncode)"
        );
        for (kills, status) in [("True", "-13"), ("False", "0")] {
            assert_eq!(world.bare_python(&code.replace("SIGPIPE_KILLS", kills)).prints(status).stderr, "", "{command}");
        }
    }
}

#[test]
fn colour_is_for_a_terminal_and_obeys_no_color() {
    let steps = r#"
coloured, plain = [send(f'{setting} porta run --timeout abc -- true\n', 'outer> ')[0] for setting in ('NO_COLOR=', 'NO_COLOR=1')]
assert '\x1b[' in coloured and '\x1b[' not in plain and 'expected a number' in plain, (coloured, plain)
"#;
    drive(&World::new(), steps);
}

#[test]
fn the_manual_and_completions_have_every_flag() {
    let world = World::new().with("porta manual man; porta run --help > help; porta completions bash > porta.bash");
    let (help, page, script) =
        (world.read("help"), world.read("man/porta-run.1").replace("\\-", "-"), world.read("porta.bash"));
    let flags: Vec<_> = help.split([' ', '\n']).filter(|word| word.starts_with("--") && !word.ends_with(',')).collect();
    assert!(flags.len() > 50);
    flags.iter().for_each(|flag| assert!(page.contains(flag) && script.contains(flag), "{flag}"));
    let complete = "source porta.bash; COMP_WORDS=(porta run --proxy-al); COMP_CWORD=2; _porta porta --proxy-al run; echo $COMPREPLY";
    world.sh(&format!("bash -c '{complete}'")).prints("--proxy-allow");
}
