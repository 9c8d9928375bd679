//! Another sandbox inside ours. None can make its namespaces, and none runs its command without them.

use super::browser::{CHROMIUM, DRAWN, lab};
use crate::support::host::has_program;
use crate::support::{HOST, World};

/// Not said where the host refuses namespaces, since its refusal comes first.
const ADVICE: &str = "sandboxes do not nest, so turn the program's own off";

#[test]
fn bubblewrap_inside_stops_and_why_says_what_to_turn_off() {
    need!(has_program("bwrap"), "bubblewrap");
    let world = World::new();
    let script = "bwrap --ro-bind / / echo ran";
    world.run("-v .", script).exits(1).prints("").says("namespace");
    if HOST.namespaces {
        world.sh(script).ok().prints("ran");
        world.run("-v . --why", script).exits(1).prints("").says(ADVICE);
    }
    world.run("-v . --why", "bwrap --version").ok().says("refused nothing");
}

#[test]
fn chromium_with_its_own_sandbox_stops_and_why_says_what_to_turn_off() {
    need!(has_program("chromium"), "chromium");
    in_own_network!();
    let lab = lab();
    let ran = lab.run("--preset browser --why", CHROMIUM);
    assert!(!ran.prints("").says("--no-sandbox").status.success());
    if HOST.namespaces {
        ran.says(ADVICE);
    }
    assert!(lab.run("--preset browser", &format!("{CHROMIUM} --no-sandbox")).ok().stdout.contains(DRAWN));
}

#[test]
fn porta_inside_says_to_leave_it_out() {
    let world = World::new();
    world.run("-v .", "porta run -v . -- echo ran").refused("start the command without porta");
    world.run("-v .", "echo ran").ok().prints("ran");
}
