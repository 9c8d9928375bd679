use serde_json::json;

use crate::support::{HOST, World};

fn assert_reports(world: &World, outcome: &str, limit: &str) {
    let report = world.json("../report");
    assert_eq!((&report["outcome"], &report["limit"]), (&json!(outcome), &json!(limit)));
}

#[test]
fn cpu_time_ends_a_busy_command_even_if_it_ignores_the_signal() {
    let world = World::new();
    world.run("--max-cpu 1", "sleep 1.2").ok();
    for script in ["while :; do :; done", "trap '' XCPU; ulimit -t unlimited; while :; do :; done"] {
        world.run("--max-cpu 1 --report ../report", script).exits(152).says("--max-cpu");
        assert_reports(&world, "limit", "max-cpu");
    }
}

#[test]
fn file_size_ends_a_command_that_writes_past_it() {
    let world = World::new();
    world.run("-v . --max-file-size 1", "head -c 1048576 /dev/zero > file").ok();
    world
        .run("-v . --max-file-size 1 --report ../report", "head -c 1048577 /dev/zero > file")
        .exits(153)
        .says("--max-file-size");
    assert_reports(&world, "limit", "max-file-size");
}

#[test]
fn the_process_ceiling_counts_the_run_alone() {
    let world = World::new();
    enforced_or_refused!(world, "$MODE --max-procs 3", "--max-procs needs a user namespace");
    let two_children = "sleep 600 & sleep 600 & echo started";
    world.run("--max-procs 3", two_children).ok().prints("started");
    world.run("--max-procs 2 --report ../report", two_children).prints("").says("--max-procs");
    assert_reports(&world, "exited", "max-procs");
    world.run("--max-procs 1", "echo alone").ok().prints("alone");
}

#[test]
fn the_process_ceiling_is_refused_for_root() {
    need!(HOST.is_root, "root");
    World::of(None).run("--max-procs 5", "echo ran").refused("--max-procs");
}

#[test]
fn the_memory_ceiling_is_refused_where_no_cgroup_can_be_had() {
    need!(HOST.is_root, "root, to become a user with no cgroup");
    World::new().run("--max-memory-mb 64", "echo ran").refused("--max-memory-mb cannot hold");
}
