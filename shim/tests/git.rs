use crate::support::World;

const REPOSITORY: &str = "git init -q; git commit -q --allow-empty -m start";
const SUBMODULES: &str = "
    for name in inner lib; do git init -q ../outside/$name; git -C ../outside/$name commit -q --allow-empty -m start; done
    (cd ../outside/lib; git submodule -q add ../inner deep/inner; git commit -qm inner)
    git init -q; git submodule -q add ../outside/lib vendor/lib; git submodule -q update --init --recursive; git commit -qm lib";
const COMMIT: &str = "echo x >> file && git add file && git commit -qm work";

fn assert_unwritable(world: &World, flags: &str, paths: &[&str]) {
    for path in paths {
        world.run(flags, &format!("echo '# x' >> {path}")).denied();
        world
            .run(
                &format!("{flags} --preset none"),
                &format!("if test -e {path}; then true >> {path}; else touch {path} && rm {path}; fi"),
            )
            .ok();
    }
}

#[test]
fn hooks_and_config_are_unwritable_and_cannot_be_swapped() {
    let world = World::new().with(&format!("{REPOSITORY}; git init -q sub; git init -q --bare remote.git"));
    assert_unwritable(
        &world,
        "-v .",
        &[".git/config", ".git/hooks/pre-commit", "sub/.git/config", "remote.git/hooks/update"],
    );
    for attempt in ["mv .git x", "mv .git/hooks x", "mv sub x", "git config a.b c"] {
        world.run("-v .", attempt).denied();
    }
    world.run("-v .", &format!("{COMMIT} && git gc -q && git push -q remote.git main && cd sub && {COMMIT}")).ok();
    world.run("-v . --unprotect .git/config", "git config a.b c").ok();
}

#[test]
fn what_the_config_points_to_is_unwritable_too() {
    let world = World::new().with(&format!(
        "{REPOSITORY}; mkdir -p tools/hooks conf scripts global; touch conf/b scripts/check
         git config include.path ../conf/a; printf '[includeIf \"onbranch:x\"]\\npath = b\\n[core]\\nhooksPath = tools/hooks\\n' > conf/a
         ln -s ../../scripts/check .git/hooks/pre-push"
    ));
    std::fs::write(world.root.join("home/.gitconfig"), "[core]\nhooksPath = global\n").unwrap();
    assert_unwritable(
        &world,
        "-v .",
        &["conf/a", "conf/b", "tools/hooks/pre-commit", "scripts/check", "global/pre-commit"],
    );
    world.run("-v .", "touch conf/c tools/other scripts/other").ok();
}

#[test]
fn submodules_at_any_depth_take_commits_but_keep_their_hooks() {
    let world = World::new().with(SUBMODULES);
    world.run("-v .", &format!("cd vendor/lib/deep/inner && {COMMIT}")).ok();
    world.run("-v vendor/lib", COMMIT).ok();
    world.run("-v vendor/lib", "touch ../../.git/planted").denied();
    let inner = ".git/modules/vendor/lib/modules/deep/inner";
    let paths = [
        ".git/modules/vendor/lib/hooks/x",
        &format!("{inner}/config"),
        "vendor/lib/.git",
        "vendor/lib/deep/inner/.git",
    ];
    assert_unwritable(&world, "-v .", &paths);
    world.run("-v vendor/lib", "git config a.b c").denied();
    world.run("-v .", "mv vendor x").denied();
}

#[test]
fn a_linked_worktree_takes_commits_but_not_the_main_checkout() {
    let world = World::new().with(&format!(
        "{REPOSITORY}; git worktree add -q ../outside/tree; git config extensions.worktreeConfig true; git -C ../outside/tree config --worktree a.b c"
    ));
    let flags = "-v ../outside/tree";
    assert!(
        !world
            .run(flags, &format!("{COMMIT} && git branch -q x && git update-ref -d refs/heads/x"))
            .ok()
            .stderr
            .contains("error")
    );
    world.sh("git log -1 --format=%s tree").prints("work");
    world.run(flags, "touch ../../project/file").denied();
    let paths =
        ["config", "hooks/x", "worktrees/tree/commondir", "worktrees/tree/gitdir", "worktrees/tree/config.worktree"];
    let paths = paths.map(|path| format!("../../project/.git/{path}"));
    assert_unwritable(&world, flags, &paths.iter().map(String::as_str).chain([".git"]).collect::<Vec<_>>());
}

#[test]
fn a_pointer_that_is_not_pointed_back_at_grants_nothing() {
    let world = World::new().with(&format!("cd ../outside; {REPOSITORY}; git worktree add -q tree"));
    for pointer in [
        "echo gitdir: $ROOT/outside/.git > .git",
        "echo gitdir: $ROOT/outside/.git/worktrees/tree > .git",
        "mkdir -p worktrees/w; echo $PWD/.git > worktrees/w/gitdir; echo $ROOT/outside/.git > worktrees/w/commondir; echo gitdir: worktrees/w > .git",
        "rm .git; ln -s ../outside/.git",
    ] {
        world.sh(pointer).ok();
        world.run("-v .", "touch ../outside/.git/planted").denied();
    }
    world.run("-v ../outside/tree", "touch ../.git/allowed").ok();
}

#[test]
fn new_repositories_and_worktrees_work_and_are_left_alone() {
    let world = World::new();
    let script = format!(
        "git init -q && sleep 0.2 && git config user.name N && {COMMIT} && git init -q a && git clone -q . b && git worktree add -q c"
    );
    assert!(!world.run("-v .", &script).ok().stderr.contains("held"));
    assert!(!world.run("-v .", "git worktree add -q d && git clone -q . e").ok().stderr.contains("held"));
    world.sh("for tree in . a b c d e; do git -C $tree status || exit; done").ok();
}

#[test]
fn a_new_repository_that_would_run_code_is_held() {
    let code = "config core.fsmonitor ./program";
    let link = "git -C a/b/c commit -q --allow-empty -m c; git add a/b/c 2> /dev/null";
    for (setup, script, held) in [
        ("", "git init -q; touch .git/hooks/pre-commit".into(), ".git/hooks"),
        ("", format!("git init -q; git {code}"), ".git/config"),
        ("", "git init -q; git config alias.st '!id'".into(), ".git/config"),
        ("", "git init -q; git config core.worktree ~".into(), ".git/config"),
        ("", format!("git init -q a; git -C a {code}"), "a/.git/config"),
        ("", "git init -q; echo /tmp > .git/commondir".into(), ".git/commondir"),
        ("", format!("git init -q --separate-git-dir .far; git {code}"), ".far/config"),
        ("", "echo gitdir: /proc/self/cwd/x/y > .git".into(), ".git"),
        (REPOSITORY, format!("git init -q --bare x/y; mv x/y/* .; git --git-dir . {code}"), "config"),
        (
            REPOSITORY,
            "git worktree add -q w; echo ../../../w > .git/worktrees/w/commondir".into(),
            ".git/worktrees/w/commondir",
        ),
        (REPOSITORY, format!("git init -q a/b/c; {link}; git -C a/b/c {code}"), "a/b/c/.git/config"),
        (
            REPOSITORY,
            format!("git init -q a/b/c; {link}; git update-index --index-version 4; git -C a/b/c {code}"),
            "a/b/c/.git/config",
        ),
        (
            REPOSITORY,
            format!("git init -q a/b/c; {link}; git update-index --split-index; git -C a/b/c {code}"),
            "a/b/c/.git/config",
        ),
    ] {
        let world = World::new().with(setup);
        world.run("-v .", &script).ok().says("held");
        assert!(!world.has(held) && world.has(&format!("{held}.porta-held")), "{script}");
    }
}

#[test]
fn a_tracked_protected_name_needs_unprotect_to_be_switched() {
    let world = World::new().with(
        "git init -q; mkdir .vscode; echo one > .vscode/s; git add .; git commit -qm one
         git switch -qc two; echo two > .vscode/s; git commit -qam two",
    );
    world.run("-v . --unprotect .vscode", "git switch -q main").ok();
    assert_eq!(world.read(".vscode/s"), "one\n");
    world.run("-v .", "git switch -q two").says("unable to unlink");
    assert_eq!(world.read(".vscode/s"), "one\n");
    world.sh("touch .envrc; porta init native true").ok().says("cannot update them: .vscode. ");
    assert_eq!(world.sh("git rm -qrf .vscode; rm porta.toml; porta init native true").ok().stderr, "");
}

#[test]
fn pipes_and_loops_where_git_files_should_be_do_not_hang_a_launch() {
    let world = World::new().with("git init -q; mkfifo .gitmodules .git/config.worktree; git config include.path config; mkdir a; ln -s .git a/.git");
    world.run("-v .", "echo ran").ok().prints("ran");
}

#[test]
fn a_repository_that_only_the_index_names_is_protected_in_later_runs() {
    let world = World::new().with(REPOSITORY);
    world.run("-v .", "git init -q a/b; git -C a/b commit -q --allow-empty -m b; git add a/b").ok();
    world.run("-v .", "git -C a/b config core.fsmonitor ./program").denied();
    world.run("-v .", "git -C a/b commit -q --allow-empty -m again").ok();
}

#[test]
fn a_new_worktrees_hooks_path_is_held_unless_it_is_a_copy() {
    let world = World::new()
        .with("git init -q; mkdir h; echo > h/hook; git add h; git commit -qm h; git config core.hooksPath h");
    world
        .run("-v .", "git worktree add -q same; git worktree add -q changed; echo x > changed/h/hook")
        .ok()
        .says("held");
    assert!(world.has("same/h/hook") && world.has("changed/h.porta-held/hook"));
}

#[test]
fn an_unlistable_project_hides_no_new_repository() {
    let world = World::new();
    world.run("-v .", "git init -q a; git -C a config core.fsmonitor ./program; chmod 311 .").ok().says("held");
    assert!(!world.has("a/.git/config"));
}

#[test]
fn a_worktree_that_the_host_removes_and_adds_again_is_left_alone() {
    let world = World::new().with(&format!("{REPOSITORY}; git worktree add -q tree"));
    let mut run = world.start("-v .", crate::support::OBEY);
    world.sh("sleep 0.3; git worktree remove tree; sleep 1; git worktree add -q tree; sleep 0.3").ok();
    assert_eq!(run.finish().ok().stderr, "");
    world.sh("git -C tree branch --show-current").prints("tree");
}
