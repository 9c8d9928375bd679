//! The binaries against Seatbelt. `scripts/escapes.py` has the refusals; these are the ways in which a run ends.
#![cfg(target_os = "macos")]

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

/// Runs `script` in a throwaway project, with `$RUN` for a run that writes the report.
fn sh(script: &str) -> (Output, Value) {
    let world = tempfile::tempdir_in("/private/var/tmp").unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_porta")).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("mkdir -p home/.ssh project; echo key > home/.ssh/key; cd project; {script}")]);
    shell
        .env_clear()
        .env("PATH", format!("{}:/usr/bin:/bin", binaries.display()))
        .env("HOME", world.path().join("home"));
    let output = shell.env("RUN", "porta run -v . --report ../report").current_dir(&world).output().unwrap();
    let report = std::fs::read(world.path().join("report")).ok().and_then(|json| serde_json::from_slice(&json).ok());
    (output, report.unwrap_or_default())
}

#[test]
fn the_report_and_the_exit_code_tell_every_ending_apart() {
    let grow = "perl -e '$x = \"a\" x 400e6; sleep 2'";
    for (run, code, outcome) in [
        ("-- sh -c 'exit 3'".to_owned(), 3, "exited"),
        ("-- sh -c 'kill -9 $$'".into(), 137, "signalled"),
        ("--timeout 1 -- sleep 60".into(), 124, "timeout"),
        ("--max-file-size 1 -- dd if=/dev/zero of=big bs=1m count=2".into(), 153, "limit"),
        (format!("--max-memory-mb 100 -- {grow}"), 137, "limit"),
        (format!("--max-memory-mb 4000 -- {grow}"), 0, "exited"),
        ("-- absent".into(), 127, "not-started"),
        ("--max-procs 9 -- true".into(), 125, "not-started"),
    ] {
        let (output, report) = sh(&format!("$RUN {run}"));
        assert_eq!(
            (output.status.code(), report["outcome"].as_str()),
            (Some(code), Some(outcome)),
            "{run}: {output:?}"
        );
    }
}

#[test]
fn a_profile_that_cannot_be_loaded_is_a_run_that_did_not_start_and_no_denial() {
    let inside = "sandbox-exec -p '(version 1)(allow default)(deny file-write* (literal \"/x\"))'";
    let (output, report) = sh(&format!("{inside} $RUN --why -- echo ran"));
    assert_eq!((output.status.code(), &*output.stdout), (Some(125), &b""[..]), "{output:?}");
    assert_eq!((&report["outcome"], &report["denied"]), (&"not-started".into(), &Value::Null));
    assert_eq!(sh("$RUN --why -- echo ran").0.stdout, b"ran\n");
}

#[test]
fn why_names_what_the_kernel_refused() {
    let (output, report) = sh("$RUN --why -- sh -c 'cat ~/.ssh/key; sleep 1'");
    let is_the_key = |denial: &Value| denial["target"].as_str().unwrap().ends_with(".ssh/key");
    assert!(report["denials"].as_array().unwrap().iter().any(is_the_key), "{output:?}");
}

#[test]
fn ordinary_work_runs_from_a_stored_plan_and_under_sandbox_exec() {
    let work = "sh -c 'git init -q . && echo x > $(mktemp \"$TMPDIR/XXXXXX\") && echo x > f && git add f && script -q /dev/null true'";
    for script in [
        format!("porta compile -v . -o ../plan && porta-exec ../plan -- {work}"),
        "porta compile -v . --format sbpl > ../p && sandbox-exec -f ../p sh -c 'echo x > f && ! cat ~/.ssh/key'".into(),
        "$RUN --read-policy strict -- sh -c 'echo x > f'".into(),
        "$RUN --proxy-allow a.test -- curl -s https://b.test; test $? = 56".into(),
    ] {
        let (output, _) = sh(&script);
        assert!(output.status.success(), "{script}: {output:?}");
    }
}
