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

const STEPS: [c_long; 5] =
    [libc::SYS_clone, libc::SYS_open_tree, libc::SYS_mount_setattr, libc::SYS_mount, libc::SYS_move_mount];
const SCRIPT: &str = "touch made; cat ~/.netrc; touch ../outside/x; echo > .envrc";

#[test]
fn where_namespaces_are_refused_at_any_step_the_broker_stands_in() {
    let world = World::new().with("echo key > ~/.netrc; echo mine > .envrc");
    for call in STEPS {
        let ran = without(
            &world,
            call,
            EPERM,
            &format!("echo A=1 | porta run -v . --env-file /dev/stdin -- sh -c 'echo $A; {SCRIPT}'"),
        );
        assert!(!ran.denied().prints("1").stderr.contains("gap"));
        assert_eq!((world.has("../outside/x"), world.read(".envrc").as_str()), (false, "mine\n"));
        world.sh("rm made").ok();
    }
}

#[test]
fn with_no_broker_either_the_run_is_refused_with_a_line_to_paste() {
    let world = World::new().with("echo key > ~/.netrc; rm ../bin/porta-broker");
    for call in STEPS {
        let refusal = without(&world, call, EPERM, &format!("porta run -v . -- sh -c '{SCRIPT}'"));
        refusal.refused("protected-names").says("porta-broker");
        assert!(!world.has("made"));
        let pasted = without(&world, call, EPERM, refusal.stderr.lines().last().unwrap());
        pasted.ok().prints("").says("Permission denied").says("held");
        assert_eq!(pasted.stderr.matches("accepted gap protected-names").count(), 1);
        assert!(!world.has("../outside/x"));
        world.sh("rm made").ok();
    }
}

#[test]
fn a_gap_is_not_used_where_the_host_needs_none() {
    let world = World::new().with("touch .envrc");
    let ran = world.run("-v . --accept-gap protected-names,file-metadata,host-processes", "echo x > .envrc");
    assert!(!ran.denied().stderr.contains("gap"));
}
