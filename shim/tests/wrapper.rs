//! Running under porta looks like running without it.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal::*;
use serde_json::json;

use crate::support::{Started, World, eventually};

#[test]
fn the_report_and_the_exit_code_tell_every_ending_apart() {
    let world =
        World::new().with("touch plain; printf '\\177ELF\\0' > broken; echo 'exit 9' > script; chmod +x broken script");
    for (command, code, outcome) in [
        ("-- true", 0, "exited"),
        ("-- sh -c 'exit 125'", 125, "exited"),
        ("-- ./script", 9, "exited"),
        ("-- sh -c 'kill -TERM $$'", 143, "signalled"),
        ("-- sh -c 'kill -40 $$'", 168, "signalled"),
        ("--timeout 1 -- sh -c 'trap \"\" TERM; kill -STOP $$; sleep 600'", 124, "timeout"),
        ("--timeout x -- true", 125, "not-started"),
        ("--unknown -- true", 125, "not-started"),
        ("-- ./plain", 126, "not-started"),
        ("-- ./broken", 126, "not-started"),
        ("-- no-such-program", 127, "not-started"),
    ] {
        world.sh(&format!("exec porta run $MODE --report ../report {command}")).exits(code);
        let report = world.json("../report");
        assert_eq!((&report["outcome"], &report["exit_code"]), (&json!(outcome), &json!(code)), "{command}");
        assert_eq!(report["error"].is_string(), outcome == "not-started", "{command}");
    }
    world.sh("porta-exec --report ../report absent.bin -- true").refused("absent.bin");
    assert_eq!(world.json("../report")["outcome"], "not-started");
}

#[test]
fn a_report_is_never_written_through_a_symlink() {
    let world = World::new().with("echo kept > ~/notes; ln -s ~/notes report");
    world.sh("porta run $MODE --report report -- true").refused("is a symlink");
    assert_eq!(world.read("report"), "kept\n");
    assert!(world.sh("porta run $MODE --report /dev/stdout -- true | cat").ok().stdout.contains("exited"));
}

#[test]
fn arguments_arrive_untouched() {
    let world = World::new();
    let command = r#"printf '[%s]' '' '!' 'a  b' "$(printf '\377')" -- -h '*' | od -An -c"#;
    assert_eq!(world.sh(&format!("porta run $MODE -- {command}")).ok().stdout, world.sh(command).stdout);
}

#[test]
fn run_starts_in_the_first_writable_mount_unless_already_in_one() {
    let world = World::new().with("mkdir sub; echo 'basename $PWD' > where; chmod +x where");
    world.sh("porta run $MODE -v ~:ro -v ../outside -- ./where").prints("outside");
    world.sh("cd sub; porta run $MODE -v ../../outside -v .. -- ../where").prints("sub");
    world.sh("porta run $MODE -- ./where").prints("project");
}

#[test]
fn the_command_inherits_the_callers_signals_limits_and_closed_stdio() {
    let world = World::new();
    let look = "grep -E 'Sig(Blk|Ign)|Umask|open files' /proc/self/status /proc/self/limits";
    for setup in ["", "trap '' PIPE HUP; umask 077; ulimit -Sn 99; env --ignore-signal=CHLD --block-signal=USR1"] {
        assert_eq!(
            world.sh(&format!("{setup} porta run $MODE -- {look}")).ok().stdout,
            world.sh(&format!("{setup} {look}")).stdout
        );
    }
    world.sh("porta run $MODE -- sh -c 'test -e /proc/$$/fd/0 || echo closed' <&-").prints("closed");
}

/// Prints each signal as it arrives. Real-time signals queue, so one delivered twice is seen twice.
const LISTEN: &str = "exec python3 -u -c '
import signal, time
wanted = [signal.SIGTERM, signal.SIGUSR1, 40]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
time.sleep(0.3)
print(\"ready\")
while print(number := int(signal.sigwait(wanted))) or number != signal.SIGTERM: pass'";

#[test]
fn each_signal_arrives_once_whether_sent_to_the_process_or_its_group() {
    let world = World::new();
    let mut run = world.start("", LISTEN);
    let pid = run.child.id();
    for target in [format!("{pid}"), format!("-{pid}"), format!("{pid}")] {
        world.sh(&format!("kill -40 {target}")).ok();
        assert_eq!(run.line(), "40");
        run.signal(SIGUSR1, false);
        assert_eq!(run.line(), "10");
    }
    run.signal(SIGTERM, false);
    run.finish().ok().prints("15");
}

#[test]
fn a_signal_from_outside_that_kills_the_command_kills_the_wrapper() {
    let world = World::new();
    for whole_group in [false, true] {
        let mut run = world.start("", "echo ready; exec sleep 600");
        run.signal(SIGTERM, whole_group);
        assert_eq!(run.finish().status.signal(), Some(15));
    }
}

#[test]
fn the_wrapper_stops_and_continues_with_the_command() {
    let world = World::new();
    let mut run = world.start("", "echo ready; kill -STOP $$; echo continued");
    let state = || std::fs::read_to_string(format!("/proc/{}/status", run.child.id())).unwrap();
    eventually("the wrapper stops", || state().contains("T (stopped)"));
    run.signal(SIGCONT, false);
    run.finish().ok().prints("continued");
}

#[test]
fn kill_zero_stays_inside() {
    let world = World::new();
    world.sh("exec setsid -w sh -c 'sh -c \"kill 0\"; echo survived'").prints("");
    world.sh("exec setsid -w sh -c 'porta run $MODE -- sh -c \"kill 0\"; echo survived'").prints("survived");
}

#[test]
fn no_process_and_no_file_outlives_the_run() {
    let world = World::new().with("git init -q; touch .envrc");
    let list = || world.sh("find . | sort").stdout;
    let before = list();
    let script = "setsid sleep 600 < /dev/null > /dev/null 2>&1 & (sleep 600 &) ; echo ready; read line";
    for kill in [None, Some(false), Some(true)] {
        let mut run = world.start("-v .", script);
        eventually("the children start", || {
            world.processes().iter().filter(|process| process.starts_with("sleep")).count() == 2
        });
        assert_eq!(list(), before);
        match kill {
            Some(whole_group) => run.signal(SIGKILL, whole_group),
            None => drop(run.finish()),
        }
        if kill.is_some() {
            eventually("every process ends", || world.processes().is_empty());
        }
        assert_eq!((world.processes(), list()), (vec![], before.clone()));
    }
}

#[test]
fn closing_stdout_is_seen_while_the_command_runs() {
    let world = World::new();
    let mut run = world.start("", "echo ready; exec >&-; read line");
    assert_eq!(run.line(), "");
    assert!(run.child.try_wait().unwrap().is_none());
}

#[test]
fn two_hundred_runs_at_once_leave_nothing_behind() {
    let world = World::new().with("git init -q; touch .envrc; mkdir out; porta compile $MODE -v . -o ../plan.bin");
    let state = || world.sh("find . -path ./out -prune -o -print | sort; grep -c $ROOT /proc/self/mountinfo").stdout;
    let before = state();
    let refusal = "! (echo x >> .git/config) 2> /dev/null";
    let all = format!(
        "mkfifo ../gate; exec 9<> ../gate
         for i in $(seq 200); do porta-exec ../plan.bin -- sh -c 'touch out/$0; cat; {refusal} && echo ok' $i < ../gate 9>&- 2> /dev/null & done
         echo started; read line; exec 9>&-; wait; rm ../gate"
    );
    let mut runs = Started::of(&mut world.shell(&all));
    eventually("all are running", || std::fs::read_dir(world.project.join("out")).unwrap().count() == 200);
    assert_eq!(runs.finish().ok().stdout, "ok\n".repeat(200));
    assert_eq!((world.processes(), state()), (vec![], before));
}
