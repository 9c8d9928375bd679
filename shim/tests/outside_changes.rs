//! The host creates and replaces files while a command runs.

use crate::support::{HOST, OBEY, World, eventually};

#[test]
fn closed_paths_that_appear_or_are_replaced_are_closed() {
    let world = World::new()
        .with("echo old > ~/.netrc; echo open > ~/notes; mkdir ~/spare; touch ~/spare/config; ln -s ~/.kube link");
    let mut run = world.start("", OBEY);
    for (change, path) in [
        ("echo new > ~/new; mv ~/new ~/.netrc", "~/.netrc"),
        ("mkdir ~/.aws; echo key > ~/.aws/credentials", "~/.aws/credentials"),
        ("mkdir -p ~/.config/gh; echo key > ~/.config/gh/hosts", "~/.config/gh/hosts"),
        ("mv ~/.config ~/old; mkdir -p ~/.config/gh; echo key > ~/.config/gh/hosts", "~/.config/gh/hosts"),
        ("mv ~/spare ~/.kube", "~/.kube/config"),
        ("echo again > ~/new; mv ~/new ~/.netrc", "~/.netrc"),
    ] {
        world.sh(&format!("{change}; cat {path}")).ok();
        eventually(change, || run.ask(&format!("cat {path}")) == "no");
    }
    eventually("a symlink gives no way round", || run.ask("cat link/config") == "no");
    assert_eq!(run.ask("cat ~/notes"), "yes");
    run.finish().ok();
    world.sh("cat ~/.aws/credentials ~/.netrc").prints("key\nagain");
}

#[test]
fn protected_paths_that_are_replaced_are_protected_again() {
    let world = World::new().with("git init -q; mkdir data hooks; echo a > .envrc");
    let mut run = world.start("-v . -v data:ro", OBEY);
    for (change, path) in [
        ("git config a.b c", ".git/config"),
        ("git config a.b d", ".git/config"),
        ("git config core.hooksPath hooks", "hooks"),
        ("echo b > new; mv new .envrc", ".envrc"),
        ("rmdir data; mkdir data", "data"),
    ] {
        world.sh(change).ok();
        eventually(change, || run.ask(&format!("touch {path}")) == "no");
    }
    assert_eq!(run.ask("touch file && git add file && git commit -m work"), "yes");
    // The broker, where it runs, lists what it refused. Nothing is held.
    let ran = run.finish();
    assert!(ran.ok().stderr.lines().all(|line| HOST.brokered && line.contains("refused to write")), "{ran:#?}");
    assert_eq!(world.read(".envrc"), "b\n");
}

#[test]
fn a_protected_name_that_the_host_removed_cannot_be_put_back_unnoticed() {
    where_names_are_held!();
    let world = World::new().with("echo mine > .envrc");
    let mut run = world.start("-v .", OBEY);
    world.sh("rm .envrc; sleep 2").ok();
    assert_eq!(run.ask("echo planted > .envrc"), "yes");
    run.finish().says("held");
    assert!(!world.has(".envrc"));
}

#[test]
fn git_still_works_after_the_host_rewrites_its_global_config() {
    let world = World::new().with("git init -q");
    for flags in ["-v .", "-v . --read-policy strict --allow-read ~/.gitconfig"] {
        let mut run = world.start(flags, OBEY);
        for value in ["one", "two"] {
            world.sh(&format!("git config --global a.b {value}")).ok();
            eventually(flags, || run.ask("git commit --allow-empty -m work") == "yes");
        }
        assert_eq!(run.ask("echo >> ~/.gitconfig"), "no");
    }
}
