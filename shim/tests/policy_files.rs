use std::fs;

use crate::support::World;

const POLICY: &str = "args = [\"-c\", \"echo $A $0 > out/made\"]\n[runtime]\ncommand = \"sh\"\n[sandbox]\nmounts = [\"out\"]\n[env]\nA = \"é\"\n";

#[test]
fn up_runs_the_file_and_appends_arguments() {
    let world = World::new().with("mkdir out");
    fs::write(world.project.join(".porta.toml"), POLICY.replace("out/made", "made")).unwrap();
    world.sh("porta up $MODE -- extra").ok();
    assert_eq!(world.read("out/made"), "é extra\n");
    world.sh("porta run $MODE -- touch out/other").denied();
}

#[test]
fn a_file_saved_on_windows_compiles_to_the_same_plan() {
    let world = World::new().with("mkdir out");
    let compile = |text: String| {
        fs::write(world.project.join("porta.toml"), text).unwrap();
        world.sh("porta compile").ok().stdout.clone()
    };
    assert_eq!(compile(format!("\u{feff}{}", POLICY.replace('\n', "\r\n"))), compile(POLICY.into()));
}

#[test]
fn a_bad_file_is_named_with_its_line_and_nothing_starts() {
    let world = World::new();
    world.sh("porta up").refused("cannot read porta.toml");
    let command = "[runtime]\ncommand = \"echo\"\n";
    for (text, place) in [
        (String::new(), "porta.toml is empty"),
        (format!("{command}[sandbox]\nmount = []"), "porta.toml:4:1"),
        (format!("{command}no-net = true"), "porta.toml:3:1"),
        (format!("{command}[sandbox]\ntimeout = \"5m\""), "porta.toml:4:11"),
        (format!("{command}[sandbox"), "porta.toml:3"),
    ] {
        fs::write(world.project.join("porta.toml"), text).unwrap();
        world.sh("porta up $MODE -- ran").refused(place);
    }
    fs::write(world.project.join("porta.toml"), command).unwrap();
    world.sh("porta up $MODE -- ran").ok().prints("ran");
}

#[test]
fn bad_flags_are_refused() {
    let world = World::new();
    for (flags, reason) in [
        ("--timeout abc", "seconds"),
        ("--timeout -1", "seconds"),
        ("--no-nett", "--no-net"),
        ("-v absent", "does not exist"),
        ("-v /", "no sandbox"),
        ("--allow-net example.test:443", "one host"),
        ("--no-net --allow-net '*:443'", "beside --no-net"),
        ("--deny-read '$HOME/x'", "not expanded"),
        ("extra", "after --"),
    ] {
        world.sh(&format!("porta run echo {flags} -- ran")).refused(reason);
    }
    world.sh("porta run echo $MODE --allow-root --timeout 0 -- -h").ok().prints("-h");
}

#[test]
fn paths_in_a_file_are_relative_to_that_file() {
    let world = World::new().with("mkdir -p sub/out out; printf '[sandbox]\\nmounts = [\"out\"]' > sub/p.toml; porta compile sub/p.toml $MODE -o plan.bin");
    world.sh("porta-exec plan.bin -- touch sub/out/x").ok();
    world.sh("porta-exec plan.bin -- touch out/x").denied();
}

#[test]
fn a_preset_file_replaces_the_default_unless_it_extends_it() {
    let world = World::new().with(
        "echo a > ~/.netrc; echo b > ~/mine; printf '[read]\\ndeny = [\"~/mine\"]' > own.toml
         echo 'extends = [\"default\", \"own.toml\"]' > both.toml",
    );
    let read = |preset| world.run(&format!("--preset {preset}"), "cat ~/.netrc ~/mine").stdout;
    assert_eq!(["own.toml", "both.toml", "default", "none"].map(read), ["a\n", "", "b\n", "a\nb\n"]);
}

#[test]
fn a_preset_can_mark_a_rule_for_one_platform() {
    let world = World::new().with(
        r#"echo x > ~/a; echo x > ~/b; echo 'read.deny-names = ["*.pem"]' > ../bad.toml
        printf '[linux.read]\ndeny = ["~/a"]\n[macos.read]\ndeny = ["~/b"]\ndeny-names = ["id"]\n' > ../marked.toml
        echo 'read.deny-names = ["id"]' > ../unmarked.toml; echo 'macos.write.protect = ["x"]' > ../name.toml"#,
    );
    world.run("--preset ../marked.toml", "cat ~/b; cat ~/a").denied().prints("x");
    let can =
        |path| world.sh(&format!("porta can read {path} --preset ../marked.toml --target macos")).status.success();
    assert_eq!(["~/a", "~/b", "~/c/ID"].map(can), [true, false, false]);
    let explained = world.sh("porta explain --preset ../marked.toml | tr -s ' '").stdout;
    assert!(explained.contains("close $HOME/b only=macos ../marked.toml:4"), "{explained}");
    world.run("--preset ../unmarked.toml", "true").refused("--accept-gap closed-names");
    world.run("--preset ../unmarked.toml --accept-gap closed-names", "true").ok().says("accepted gap closed-names");
    world.sh("porta compile --preset ../unmarked.toml --target macos").ok();
    world.run("--preset ../name.toml", "true").refused("cannot stand under [macos]");
    world.run("--preset ../bad.toml", "true").refused("expected a file's name");
}

#[test]
fn past_a_limit_the_policy_is_refused() {
    let world = World::new().with(
        r#"for i in $(seq 17); do echo "extends = \"$((i + 1)).toml\"" > $i.toml; done; echo 'extends = "default"' > 17.toml
           echo 'extends = "b.toml"' > a.toml; echo 'extends = "a.toml"' > b.toml
           list() { printf '%s = [' $1; seq -f '"p%g",' $2; echo ']'; }
           { echo '[sandbox]'; list mounts 500; list protect 500; } > many.toml
           { printf 'args = '; seq 5000 | tr -dc '\n' | tr '\n' '['; } > deep.toml"#,
    );
    world.sh("porta compile --preset 2.toml").ok();
    world.sh("porta compile --preset 1.toml").refused("limit of 16");
    world.sh("porta compile --preset a.toml").refused("extends itself");
    world.sh("porta compile /dev/zero").refused("larger than the limit");
    world.sh("porta compile many.toml").refused("limit of 200000 rules");
    world.sh("porta compile deep.toml").refused("not TOML");
}

#[test]
fn a_fault_on_a_very_long_line_is_named_without_the_line() {
    let hosts = |count| format!(r#"echo "proxy.allow = [$(seq -f '"h%g.test",' -s '' {count}) 'a b']" > porta.toml"#);
    let [short, long] = [3, 300].map(|count| World::new().with(&hosts(count)).sh("porta compile"));
    short.refused("porta.toml:1").says("h3.test");
    assert!(!long.refused("porta.toml:1").says("a b").stderr.contains("h3.test"));
}

#[test]
fn init_writes_a_file_that_runs_and_never_overwrites_one() {
    let world = World::new();
    world.sh(r#"porta init native echo -- 'a "b"' > /dev/null && porta up $MODE"#).ok().prints("a \"b\"");
    world.sh("porta init native other").refused("exists already");
}
