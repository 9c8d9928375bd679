//! Hosts that give less. A seccomp filter of the test's own takes each thing away.

use libc::{ENOSYS, EPERM, c_long};

use crate::support::{Ran, World, host};

fn without(world: &World, call: c_long, errno: i32, script: &str) -> Ran {
    let mut command = world.shell(script);
    host::refuse(&mut command, &[call], errno);
    Ran::of(&mut command)
}

#[test]
fn nothing_runs_without_landlock_or_seccomp() {
    let world = World::new();
    let every_gap = porta_plan::Gap::list(porta_plan::Gap::ALL);
    let run = format!("porta run --accept-gap {every_gap} -- echo ran");
    for (call, reason) in [
        (libc::SYS_landlock_create_ruleset, "Landlock"),
        (libc::SYS_landlock_add_rule, "cannot grant"),
        (libc::SYS_landlock_restrict_self, "Landlock"),
        (libc::SYS_seccomp, "seccomp"),
        (libc::SYS_capset, "capabilities"),
        (libc::SYS_close_range, "descriptors"),
    ] {
        without(&world, call, ENOSYS, &run).refused(reason);
    }
    without(&world, libc::SYS_acct, ENOSYS, &run).ok().prints("ran");
}

#[test]
fn namespaces_refused_at_any_step_refuse_the_run_with_a_line_to_paste() {
    let world = World::new().with("echo key > ~/.netrc");
    let script = "touch made; cat ~/.netrc; touch ../outside/x";
    for call in [libc::SYS_clone, libc::SYS_open_tree, libc::SYS_mount_setattr, libc::SYS_mount, libc::SYS_move_mount] {
        let refusal = without(&world, call, EPERM, &format!("porta run -v . -- sh -c '{script}'"));
        refusal.refused("protected-names");
        assert!(!world.has("made"));
        let pasted = without(&world, call, EPERM, refusal.stderr.lines().last().unwrap());
        pasted.denied().prints("");
        assert_eq!(pasted.stderr.matches("accepted gap protected-names").count(), 1);
        assert!(!world.has("../outside/x"));
        world.sh("rm made").ok();
    }
}

#[test]
fn a_gap_is_not_used_where_the_host_needs_none() {
    let world = World::new().with("touch .envrc");
    enforced_or_refused!(world, "-v . --accept-gap file-metadata,host-processes", "protected-names");
    let ran = world.run("-v . --accept-gap protected-names,file-metadata,host-processes", "echo x > .envrc");
    assert!(!ran.denied().stderr.contains("gap"));
}

#[test]
fn a_rule_that_the_kernel_lacks_is_a_compile_error_until_accepted() {
    let world = World::new();
    for (flags, gap) in
        [("--landlock-abi 3 --allow-net '*:443'", "network-ports"), ("--landlock-abi 8 --deny-unix x", "host-sockets")]
    {
        let refusal = world.sh(&format!("porta compile {flags}"));
        let pasted = world.sh(refusal.refused("needs Landlock ABI").stderr.lines().last().unwrap());
        assert!(pasted.ok().stdout.contains(&format!("accept-gap {gap}")));
    }
}
