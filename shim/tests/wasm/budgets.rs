//! Fuel, memory, time, the entry and restarts.

use crate::support::{Started, World};

fn with_body(declarations: &str, body: &str) -> World {
    let world = World::new();
    world.add_guest("g", &format!(r#"(module {declarations} (func (export "_start") (local $n i32) {body}))"#));
    world
}

#[test]
fn fuel_runs_out() {
    let count =
        "(loop $l (br_if $l (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000))))";
    let world = with_body("", count);
    world.sh("porta run g.wasm --step-limit 100000").ok();
    world.sh("porta run g.wasm --step-limit 1000").exits(152).says("more than 1000 steps (--step-limit)");
    world.sh("porta run g.wasm --step-limit 0").ok();
}

#[test]
fn memories_and_tables_share_one_limit() {
    // Two pages, then two more, then a table of one.
    let world = with_body(
        "(memory 1) (memory $second 1) (table 0 funcref)",
        "(drop (memory.grow $second (i32.const 2))) (drop (table.grow (ref.null func) (i32.const 8192)))",
    );
    world.sh("porta run g.wasm --max-memory 5").ok();
    for pages in [1, 3, 4] {
        world.sh(&format!("porta run g.wasm --max-memory {pages}")).exits(137).says("(--max-memory)");
    }
}

#[test]
fn the_timeout_ends_a_guest_that_computes_and_one_that_is_blocked() {
    let world = with_body(r#"(func (export "quick"))"#, "(loop $l (br $l))");
    world.add_guests();
    // Compiled now, since that counts against a timeout too.
    world.sh("porta run g.wasm --entry quick && porta run cat.wasm").ok();
    world.sh("porta run $MODE g.wasm --timeout 1 --report report.json").exits(124);
    assert_eq!(world.json("report.json")["outcome"], "timeout");
    let mut blocked = Started::of(&mut world.shell("echo started; exec porta run $MODE cat.wasm --timeout 1"));
    let _open = blocked.child.stdin.take();
    blocked.finish().exits(124);
}

#[test]
fn another_entry_runs_after_initialize() {
    let world = with_body(
        r#"(global $ready (mut i32) (i32.const 0))
           (func (export "_initialize") (global.set $ready (i32.const 1)))
           (func (export "other") (result i32) (i32.div_u (i32.const 1) (global.get $ready)))
           (func (export "takes") (param i32))"#,
        "unreachable",
    );
    world.sh("porta run g.wasm").exits(134).says("unreachable");
    world.sh("porta run g.wasm --entry other").ok();
    world.sh("porta run g.wasm --entry absent").refused("does not export absent");
    world.sh("porta run g.wasm --entry takes").refused("not a function with no parameters");
}

#[test]
fn a_guest_is_restarted_three_times_at_most() {
    let world = with_body("", "unreachable");
    world.add_guests();
    let starts = |flags: &str| {
        world.sh(&format!("porta run strings.wasm --capability env {flags}")).ok().stdout.matches("wasm").count()
    };
    assert_eq!([starts(""), starts("--restart on-failure"), starts("--restart always")], [1, 1, 4]);
    assert_eq!(world.sh("porta run g.wasm --restart on-failure").exits(134).stderr.matches("trapped").count(), 4);
}
