//! What is said when a run ends.

use serde_json::json;

use crate::support::{HOST, OBEY, World, eventually};
use crate::terminal::drive;

#[test]
fn a_write_that_the_command_shrugged_off_is_named_with_its_flag() {
    let world = World::new().with(
        "git init -q; git commit -q --allow-empty -m x; git init -q --bare .remote; git remote add origin .remote",
    );
    let push =
        |flags| world.run(&format!("-v . --preset agent --report ../report {flags}"), "git push -qu origin main");
    push("").ok().says("/.git/config is protected; allow it with --unprotect .git/config\n");
    let report = world.json("../report");
    assert_eq!((&report["denied"], &report["denials"][0]["remedy"]["value"]), (&json!(true), &json!(".git/config")));
    assert_eq!(push("--unprotect .git/config").ok().stderr, "");
    assert_eq!(world.json("../report")["denied"], json!(null));
}

#[test]
fn a_flood_of_refusals_is_cut_short_and_hides_no_host() {
    in_own_network!();
    let world = World::new();
    let script = "for i in $(seq 1200); do true > ../outside/$i; done 2> /dev/null; curl -s https://other.test; true";
    let ran = world.run("-v . --preset untrusted", script);
    ran.ok().says("refused to connect other.test:443: no rule allows it; allow it with --proxy-allow other.test\n");
    assert_eq!(ran.says("and 991 more").stderr.matches("refused to").count(), 10);
}

#[test]
fn a_held_name_comes_with_its_flag() {
    where_names_are_held!();
    let world = World::new();
    world.run("-v . --report ../report", "touch .envrc").ok().says("move it back; allow it with --unprotect .envrc");
    assert_eq!(world.json("../report")["held"][0]["remedy"], json!({ "flag": "unprotect", "value": ".envrc" }));
}

#[test]
fn a_quiet_host_is_refused_and_audited_but_named_only_with_why() {
    in_own_network!();
    let world =
        World::new().with(r#"printf 'extends = "untrusted"\n[proxy]\nquiet = ["tips.test"]\n' > ../quiet.toml"#);
    let run = |flags| {
        world.run(&format!("--preset ../quiet.toml --proxy-audit ../audit {flags}"), "curl -s https://tips.test")
    };
    assert_eq!(run("").exits(56).stderr, "");
    assert!(world.read("../audit").contains(r#""deny""#));
    run("--why").says("refused to connect tips.test:443");
}

#[test]
fn on_a_terminal_nothing_is_printed_until_the_command_has_ended() {
    in_own_network!();
    let steps = r#"
flags = '--proxy-allow down.test --proxy-resolve down.test=127.0.0.1:9'
script = 'curl -s https://other.test; curl -s https://down.test; echo ended-$((6*7))'
during, after = send(f"porta run $MODE {flags} -- sh -c '{script}'\n", 'ended-42', 'outer> ')
assert 'porta' not in during, during
assert 'refused to connect other.test:443' in after and 'could not reach down.test:443' in after, after
"#;
    drive(&World::new(), steps);
}

#[test]
fn why_explains_a_sandbox_inside_the_sandbox() {
    let world = World::new();
    let ran = world.run("--why", "unshare --user true");
    // Where the host refuses namespaces, the sandbox is not the cause.
    ran.denied().says(if HOST.pretends {
        "refused nothing"
    } else {
        "refused to make a namespace: sandboxes do not nest"
    });
    world.run("--why", "env true").ok().says("refused nothing");
}

#[test]
fn it_leaves_out_bytecode_and_never_offers_to_open_a_toolchain() {
    let world = World::new().with("mkdir ~/bin");
    let script = "mkdir ../outside/__pycache__; touch ~/bin/git ../outside/file";
    let said = world
        .run("--preset agent", &format!("exec 2> /dev/null; {script}"))
        .stderr
        .replace(world.root.to_str().unwrap(), "");
    let outside = "it is outside every writable mount";
    let expected = format!(
        "porta: refused to write /home/bin/git: {outside}\nporta: refused to write /outside/file: {outside}; allow it with -v /outside\n"
    );
    assert_eq!(said, expected);
    world.run("--preset agent --why", script).says("refused to write").says("__pycache__: it is outside");
}

#[test]
fn a_file_that_the_host_replaced_is_named_by_its_own_path() {
    let world = World::new();
    let mut run = world.start("--preset agent --why", OBEY);
    world.sh("git config --global a.b c").ok();
    eventually("the new file can be read", || run.ask("grep b ~/.gitconfig | grep c$") == "yes");
    assert_eq!(run.ask("echo >> ~/.gitconfig"), "no");
    let said = run.finish();
    assert!(!said.says("/home/.gitconfig: it is outside every writable mount\n").stderr.contains("/dev/"), "{said:?}");
}
