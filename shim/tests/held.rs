//! Protected names that were absent at launch.

use nix::sys::signal::Signal::SIGKILL;

use crate::support::{OBEY, World, eventually};

#[test]
fn a_new_protected_name_is_held_whichever_way_it_came() {
    where_names_are_held!();
    for (script, name, content) in [
        ("echo x > .envrc", ".envrc", ""),
        ("echo x > a; mv a .mcp.json", ".mcp.json", ""),
        ("echo x > a; ln a .bashrc", ".bashrc", ""),
        ("echo x > a; ln -s a .zshrc", ".zshrc", ""),
        ("mkdir a; echo x > a/tasks.json; mv a .vscode", ".vscode", "/tasks.json"),
        ("mkdir a; echo x > a/settings.json; mv a .claude", ".claude/settings.json", ""),
        ("mkdir a; echo x > a/settings.json; ln -s a .claude", ".claude", "/settings.json"),
        ("echo x > .envrc; chmod 555 .", ".envrc", ""),
    ] {
        for linger in ["", "; sleep 0.2"] {
            let world = World::new();
            world.run("-v . --report ../report", &format!("{script}{linger}")).ok().says("held");
            assert!(!world.has(name), "{script}{linger}");
            assert_eq!(world.read(&format!("{name}.porta-held{content}")), "x\n");
            assert_eq!(world.json("../report")["held"][0]["path"], world.project.join(name).to_str().unwrap());
        }
    }
}

#[test]
fn other_names_and_the_users_own_files_stay() {
    where_names_are_held!();
    let world = World::new().with("echo mine > .envrc; echo old > .mcp.json.porta-held");
    world.run("-v .", "mkdir -p sub .claude; touch sub/.bashrc .claude/notes; echo new > .mcp.json").ok();
    assert!(world.has("sub/.bashrc") && world.has(".claude/notes"));
    let read = [".envrc", ".mcp.json.porta-held", ".mcp.json.porta-held.1"].map(|name| world.read(name));
    assert_eq!(read, ["mine\n", "old\n", "new\n"]);
    world.run("-v . --unprotect .mcp.json", "touch .mcp.json").ok();
    assert!(world.has(".mcp.json"));
}

#[test]
fn names_are_held_after_a_timeout_and_when_the_wrapper_is_killed() {
    where_names_are_held!();
    let world = World::new();
    world.run("-v . --timeout 2", "touch .envrc; sleep 600").exits(124);
    assert!(world.has(".envrc.porta-held"));
    for (name, whole_group) in [(".bashrc", false), (".zshrc", true)] {
        let run = world.start("-v .", &format!("touch {name}; echo ready; sleep 600"));
        run.signal(SIGKILL, whole_group);
        eventually("the name is held", || world.has(&format!("{name}.porta-held")));
    }
}

#[test]
fn a_planted_commondir_is_held_while_the_command_still_runs() {
    where_names_are_held!();
    let world = World::new().with("git init -q");
    let mut run = world.start("-v .", OBEY);
    assert_eq!(run.ask("echo ../evil > .git/commondir"), "yes");
    eventually("commondir is held", || world.has(".git/commondir.porta-held") && !world.has(".git/commondir"));
    run.finish().ok().says("held");
}

#[test]
fn runs_side_by_side_hold_a_name_once() {
    where_names_are_held!();
    let world = World::new();
    let mut runs = [world.start("-v .", OBEY), world.start("-v .", OBEY)];
    assert_eq!(runs[0].ask("touch .envrc"), "yes");
    runs[0].finish().ok().says("held");
    assert_eq!(runs[1].ask("touch other"), "yes");
    assert!(!runs[1].finish().ok().stderr.contains("held"));
    world.sh("ls -A").prints(".envrc.porta-held\nother");
}

#[test]
fn a_held_credential_file_stays_closed() {
    where_names_are_held!();
    let world = World::new();
    let mut run = world.start("-v ~", OBEY);
    world.sh("echo token > ~/.npmrc").ok();
    run.finish().says("held");
    world.run("-v ~", "cat ~/.npmrc.porta-held").denied();
    world.sh("cat ~/.npmrc.porta-held").prints("token");
}

#[test]
fn init_cannot_be_starved_of_descriptors() {
    where_names_are_held!();
    let world = World::new();
    world.run("-v .", "prlimit --nofile=9:9 touch .envrc && prlimit --nofile=3:3 --pid $PPID").denied().says("held");
    assert!(!world.has(".envrc"));
}
