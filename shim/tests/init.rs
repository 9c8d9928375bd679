//! `porta init`.

use crate::support::World;

#[test]
fn it_picks_presets_by_the_projects_files_and_mounts_the_repositorys_root() {
    let world = World::new().with("git init -q; touch go.mod; mkdir -p web/app; touch web/app/package.json");
    world.sh("cd web/app; porta init -- touch ../../made && porta up $MODE").ok();
    let text = world.read("web/app/porta.toml");
    assert!(text.contains("preset = [\"go\", \"node\"]\n") && text.contains("mounts = [\"../..\"]\n"), "{text}");
    assert!(world.has("made"));
    world
        .sh("porta init && porta explain | grep ^runs")
        .ok()
        .prints("Wrote porta.toml. Run it with `porta up`.\nruns go test ./...");
}

#[test]
fn it_tells_a_gradle_project_from_a_maven_one() {
    let command = |file| World::new().sh(&format!("touch {file}; porta init > /dev/null; porta explain | grep ^runs"));
    command("pom.xml").ok().prints("runs mvn test");
    command("build.gradle.kts").ok().prints("runs gradle test");
}

#[test]
fn arguments_follow_an_agents_own_and_replace_a_toolchains() {
    let runs = |words| World::new().sh(&format!("porta init {words} > /dev/null; porta explain | grep ^runs")).stdout;
    assert_eq!(runs("codex -- codex exec"), runs("codex").replace('\n', " exec\n"));
    assert_eq!([runs("codex -- sh"), runs("rust -- cargo build")], ["runs sh\n", "runs cargo build\n"]);
}

#[test]
fn in_a_subdirectory_the_projects_file_is_pointed_to() {
    let world = World::new().with("mkdir src");
    world.sh("cd src; porta up").refused("`porta init` writes");
    world.sh("porta init native true > /dev/null; cd src; porta up").refused("/project; run porta there");
}

#[test]
fn it_never_mounts_home() {
    let world = World::new().with("cd ~; git init -q; mkdir app");
    world.sh("cd ~; porta init agent").refused("all of your home");
    world.sh("cd ~/app; porta init agent > /dev/null; porta can write ~/x").exits(1);
    world.sh("cd ~/app; porta can write x").ok();
}

#[test]
fn it_approves_what_it_wrote_and_no_more() {
    let world = World::new().with("porta init agent -- true");
    world.sh("porta up $MODE").ok();
    world.sh(r#"sed -i 's|^mounts.*|mounts = [".", "../outside"]|' porta.toml; porta up $MODE"#).refused("not trusted");
    world.sh("rm porta.toml; porta init agnet").refused("did you mean `agent`?");
    assert!(!world.has("porta.toml"));
}

#[test]
fn the_lines_that_it_offers_work_and_odd_names_stay_text() {
    let world = World::new().with(
        r#"git init -q; echo x > AGENTS.md; git add .; echo KEY=1 > .env; touch .env.example "$(printf '.env.\nno-net = true')""#,
    );
    let init = world.sh("porta init agent -- sh");
    assert!(!init.ok().says("can read .env, ").says("update them: AGENTS.md.").stderr.contains("example"));
    let [read, write] = ["porta up $MODE --trust -- -c 'cat .env'", "porta up $MODE --trust -- -c 'echo > AGENTS.md'"];
    world.sh("porta can connect a.test").ok();
    world.sh(read).ok();
    world.sh(write).denied();
    world.sh(r"sed -i 's/^# \(deny-read\|unprotect\)/\1/' porta.toml").ok();
    world.sh(read).denied();
    world.sh(write).ok();
}

#[test]
fn a_command_under_home_is_given_its_installation_or_told_of_it() {
    let world = World::new().with(
        r#"mkdir -p ~/.tool/bin ~/sibling; echo found > ~/.tool/data
        printf '#!/bin/sh\ncat ~/.tool/data\n' > ~/.tool/bin/tool; cp ~/.tool/bin/tool ~/sibling; chmod +x ~/.tool/bin/tool ~/sibling/tool"#,
    );
    let with_tool = |script| world.sh(&format!("PATH=$PATH:~/.tool/bin; {script}"));
    let grant = format!("add -v {}/home/.tool:ro", world.root.display());
    with_tool("porta run $MODE -v . --preset agent -- tool").exits(126).says(&grant);
    with_tool("porta init agent -- tool > /dev/null && porta up $MODE").ok().prints("found");
    // The project chooses where its own links lead.
    with_tool("rm porta.toml; ln -s ~/sibling/tool own; porta init agent -- $PWD/own > /dev/null && porta up $MODE")
        .exits(126);
}
