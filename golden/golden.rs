//! Each policy in `plans/` beside its plan, and each in `diagnostics/` beside what the compiler says of it.
//! `INSTA_UPDATE=always cargo test --test golden` rewrites the snapshots; read the diff before committing it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

/// Compiles each policy in a project of its own. A first line `# flags: ...` adds flags.
fn snapshot_each(directory: &str, shown: impl Fn(Output) -> Vec<u8>) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(directory);
    let policies = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let policies: Vec<_> = policies.filter(|path| path.extension().unwrap() == "toml").collect();
    assert!(policies.len() >= 12);
    for policy in policies {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let project = root.join("project");
        for path in ["project/data/out", "project/a b", "home/.ssh", "home/.cache"] {
            fs::create_dir_all(root.join(path)).unwrap();
        }
        fs::write(project.join("team.toml"), "extends = \"default\"\n[read]\ndeny = [\"~/.team-keys\"]\n").unwrap();
        fs::write(project.join("vars"), "A=1\n").unwrap();
        let text = fs::read_to_string(&policy).unwrap();
        fs::write(project.join("porta.toml"), &text).unwrap();

        let flags = text.lines().next().and_then(|line| line.strip_prefix("# flags: ")).unwrap_or_default();
        let mut porta = Command::new(env!("CARGO_BIN_EXE_porta"));
        porta.arg("compile").args(flags.split_whitespace()).current_dir(&project).env("HOME", root.join("home"));
        // The same on every host.
        porta.args((!text.contains("target")).then_some("--target=linux-x86_64"));
        let output = String::from_utf8(shown(porta.output().unwrap())).unwrap();
        let output = output.replace(root.to_str().unwrap(), "").replace(env!("CARGO_BIN_EXE_porta"), "porta");
        assert_snapshot(&directory, policy.file_stem().unwrap().to_str().unwrap(), output);
    }
}

fn assert_snapshot(directory: &Path, name: &str, output: String) {
    insta::with_settings!({ snapshot_path => directory, prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, output);
    });
}

#[test]
fn plans() {
    snapshot_each("plans", |output| {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    });
}

/// For each built-in preset, read policy and network mode.
#[cfg(not(target_os = "macos"))]
#[test]
fn profiles() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/profiles");
    let cases = [
        ("default", ""),
        ("home-closed", "--read-policy home-closed"),
        ("none", "--preset none"),
        ("strict", "--preset none --read-policy strict --private-tmp -v /opt/tools:ro"),
        ("no-net", "--preset none --no-net --allow-unix /var/run/docker.sock"),
        ("ports", "--preset none --allow-net *:443 --allow-bind 8080"),
        ("proxy", "--preset none --proxy-allow api.test --allow-net localhost:5432"),
    ];
    for (name, flags) in cases {
        let mut porta = Command::new(env!("CARGO_BIN_EXE_porta"));
        porta.args(
            "compile --target macos --format sbpl -v /Users/u/project".split(' ').chain(flags.split_whitespace()),
        );
        let output = porta.current_dir("/").env("HOME", "/Users/u").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_snapshot(&directory, name, String::from_utf8(output.stdout).unwrap());
    }
}

#[test]
fn diffs() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/diffs");
    for format in ["text", "json", "markdown"] {
        let mut porta = Command::new(env!("CARGO_BIN_EXE_porta"));
        porta
            .args(["diff", "old.toml", "new.toml", "--format", format])
            .current_dir(&directory)
            .env("HOME", "/porta-home");
        let output = porta.output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_snapshot(&directory, format, String::from_utf8(output.stdout).unwrap());
    }
}

#[test]
fn the_schema_in_the_docs_is_current() {
    let output = Command::new(env!("CARGO_BIN_EXE_porta")).arg("schema").output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), include_str!("../docs/porta.schema.json"));
}

#[test]
fn diagnostics() {
    snapshot_each("diagnostics", |output| {
        assert_eq!((output.status.code(), output.stdout.len()), (Some(125), 0));
        output.stderr
    });
}
