//! State directories, and the user's files that a preset shows in them.

use crate::support::World;

const TOOL: &str = r#"cat > ../tool.toml <<'END'
extends = "agent"
[state]
TOOL_HOME = "tool"
[links]
"tool/deep/rules" = "~/.tool/rules"
[copies]
"tool/config" = "~/.tool/config"
[seeds]
"tool/config" = "seeded"
END
mkdir ~/.tool"#;
const WITH_TOOL: &str = "-v . --preset ../tool.toml";

#[test]
fn state_lasts_and_belongs_to_one_project_and_one_tool() {
    let world = World::new();
    let path = world.run("--state A=a", "echo kept > $A/file; echo $A/file").ok().stdout.trim().to_owned();
    world.run("--state B=a", "cat $B/file").ok().prints("kept");
    for attempt in [format!("cat {path}"), format!("echo >> {path}")] {
        world.run("--state A=b", &attempt).denied();
        world.run("-v ~", &attempt).denied();
        let elsewhere = format!("cd ../outside; porta run $MODE --state A=a -- sh -c '{attempt}'");
        world.sh(&elsewhere).denied();
        world.run("--state A=a", &attempt).ok();
    }
    world.sh(&format!("porta can write {path} --state A=a; porta can read {path}")).exits(1);
    world.sh(&format!("porta can write {path} --state A=a")).ok();
}

#[test]
fn a_stored_plan_takes_the_state_of_the_project_that_it_runs_in() {
    let world = World::new().with("porta compile $MODE --state 'A=--cache={a/b}' -o ../plan.bin");
    let value = |flags| world.sh(&format!("porta-exec {flags} ../plan.bin -- printenv A")).ok().stdout.clone();
    let (own, moved) = (value(""), value("--project ../outside"));
    assert!(own.starts_with("--cache=/") && own.contains("/project-") && own.ends_with("/a/b\n"), "{own}");
    assert!(moved.contains("/outside-"), "{moved}");
}

#[test]
fn state_can_be_placed_and_can_lie_behind_the_users_own_symlink() {
    let world = World::new().with("mkdir ../outside/disk ~/.ssh; ln -s $ROOT/outside/disk ~/.local");
    world.run("--state A=a --state-dir ../outside/ci", "touch $A/placed").ok();
    world.sh("ls ../outside/ci/project-*/a").prints("placed");
    world.run("--state A=a --state-dir ~/.ssh", "true").refused("which is closed");
    world.run("--state A=a", "touch $A/linked").ok();
    world.sh("ls ../outside/disk/share/porta/*/a").prints("linked");
    for path in ["../a", "/a", "~/a", "{a}b", ""] {
        world.run(&format!("--state 'A={path}'"), "true").refused("expected");
    }
}

#[test]
fn a_symlink_that_a_run_left_in_the_state_is_never_followed() {
    let world = World::new().with(TOOL);
    world.run(WITH_TOOL, "cd $TOOL_HOME; rm config; ln -s $ROOT/outside/config config; ln -s ~/../outside deep").ok();
    world.sh("echo mine > ~/.tool/config; touch -d tomorrow ~/.tool/config").ok();
    world.run(WITH_TOOL, "cat $TOOL_HOME/config").ok().prints("mine");
    world.sh("touch ~/.tool/rules").ok();
    world.run(WITH_TOOL, "true").refused("cannot make");
    world.sh("ls -A ../outside").prints("");

    world.run("-v . --state A=a --state-dir cache", "true").ok();
    world.run("-v .", "cd cache/*; rmdir a; ln -s $ROOT/outside a").ok();
    world.run("-v . --state A=a --state-dir cache", "touch $A/planted").refused("has become a symlink");
    world.sh("ls -A ../outside").prints("");
}

#[test]
fn a_link_shows_the_users_file_and_cannot_be_written_or_replaced() {
    let world = World::new().with(TOOL).with("echo mine > ~/.tool/rules; touch ~/.tool/history");
    world.run(WITH_TOOL, "cat $TOOL_HOME/deep/rules && touch $TOOL_HOME/deep/own").ok().prints("mine");
    for attempt in ["echo > deep/rules", "rm deep/rules", "mv deep/own deep/rules", "mv deep x", "cat ~/.tool/history"]
    {
        world.run(WITH_TOOL, &format!("cd $TOOL_HOME; {attempt}")).denied();
    }
    world.sh("rm ~/.tool/rules").ok();
    world.run(WITH_TOOL, "echo own > $TOOL_HOME/deep/rules").ok();
    assert!(!world.has("../home/.tool/rules"));
}

#[test]
fn a_copy_is_the_runs_own_until_the_users_file_is_newer() {
    let world = World::new().with(TOOL);
    let read_and_change = || world.run(WITH_TOOL, "cat $TOOL_HOME/config; echo changed > $TOOL_HOME/config");
    read_and_change().ok().prints("seeded");
    read_and_change().ok().prints("changed");
    world.sh("echo mine > ~/.tool/config; touch -d 2001-01-02 ~/.tool/config").ok();
    read_and_change().ok().prints("changed");
    world.sh("touch -d 2001-01-01 ~/.local/share/porta/*/tool/config").ok();
    read_and_change().ok().prints("mine");
    assert_eq!(world.read("../home/.tool/config"), "mine\n");
}

#[test]
fn a_closed_file_is_neither_copied_nor_shown() {
    let world =
        World::new().with(TOOL).with("echo key > ~/.netrc; cd ~/.tool; ln -s ../.netrc config; ln -s ../.netrc rules");
    let script = "cat $TOOL_HOME/config $TOOL_HOME/deep/rules";
    world.run(WITH_TOOL, script).denied().prints("seeded");
    world.sh("touch -d tomorrow ~/.netrc").ok();
    world.run(&format!("{WITH_TOOL} --allow-read ~/.netrc"), script).ok().prints("key\nkey");
}

#[test]
fn a_cloned_policy_needs_trust_to_reach_state() {
    let world = World::new().with(r#"printf '[runtime]\ncommand = "true"\n' > porta.toml"#);
    world.sh("porta up $MODE").ok();
    world.sh(r#"printf '[state]\nA = "a"\n' >> porta.toml; porta up $MODE"#).refused("write $STATE/a");
    world.sh("porta trust > /dev/null && porta up $MODE").ok();
}

#[test]
fn no_file_can_have_a_launch_write_outside_the_state_or_copy_what_is_private() {
    let world =
        World::new().with(r#"printf '[runtime]\ncommand = "true"\n[sandbox]\npreset = "own.toml"\n' > porta.toml"#);
    let up = |preset: &str, flags: &str| {
        std::fs::write(world.project.join("own.toml"), format!("extends = 'default'\n{preset}")).unwrap();
        world.sh(&format!("porta up $MODE {flags}"))
    };
    let seed = "[write]\nprotect = ['~/.local', '~/.config']\n[seeds]\n'.config/planted' = 'x'\n";
    up(&format!("[sandbox]\nstate-dir = '~'\n{seed}"), "--trust").refused("unknown key");
    up(seed, "").refused("not trusted");
    up(seed, "--trust --state-dir ~").ok();
    world.sh("cd ~; find . -name planted | sed 's/-[0-9a-f]*//'").prints("./project/.config/planted");

    let copies = format!("[copies]\n'c/private' = '/proc/{}/cmdline'\n'c/open' = '/etc/passwd'\n", std::process::id());
    up(&copies, "--trust").ok();
    world.sh("ls ~/.local/share/porta/*/c").prints("open");
    up(&copies, "--trust --read-policy strict").refused("has a /proc of its own");
}

#[test]
fn explain_names_the_state_directory_that_a_run_gets() {
    let (world, flags) = (World::new(), "--state CACHE=cache --state-dir ../outside");
    let used = world.run(flags, "dirname $CACHE").ok().stdout.clone();
    assert!(used.contains("/outside/") && world.sh(&format!("porta explain {flags}")).stdout.contains(&used), "{used}");
}
