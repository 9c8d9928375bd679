//! The docs and the help, held to what they show.

use crate::support::World;

macro_rules! pages {
    ($($path:literal),*) => { [$(include_str!(concat!("../../", $path))),*] };
}

const PAGES: [&str; 13] = pages!(
    "README.md",
    "docs/agents.md",
    "docs/architecture.md",
    "docs/commands.md",
    "docs/enforcement.md",
    "docs/install.md",
    "docs/macos.md",
    "docs/performance.md",
    "docs/policy.md",
    "docs/proxy.md",
    "docs/review.md",
    "docs/threat-model.md",
    "docs/wasm.md"
);

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    let all = PAGES.into_iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    all.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// A project with what the examples name. Agents and build tools are stand-ins: their own tests run the real ones.
fn example_project() -> World {
    let world = World::new().with(
        r#"git init -q; mkdir data ../shared; touch data/input.csv
        porta init native true; git add .; git commit -qm first; porta compile -o plan.bin
        for name in agent aider cargo claude codex copilot cursor-agent gemini make npm opencode; do
            printf '#!/bin/sh\n' > ../bin/$name; chmod +x ../bin/$name
        done
        cp ../bin/agent ."#,
    );
    world.add_guest("tool", r#"(module (memory (export "memory") 1) (func (export "_start")))"#);
    world
}

fn run_example(example: &str) {
    let world = example_project();
    let fresh = if example.contains("porta init") { "rm porta.toml" } else { "" };
    let ran = world.sh(&format!("set -e; export API_KEY=k NPM_TOKEN=t; {fresh}\n{example}"));
    let is_a_no = example.trim_end().lines().last().unwrap().starts_with("porta can read ~/.ssh");
    assert_eq!(ran.status.code(), Some(is_a_no.into()), "{example}\n{ran:#?}");
}

#[test]
fn every_shell_example_of_porta_works() {
    in_own_network!();
    // Not those that build, install or measure porta: they need the checkout, and minutes.
    let is_of_the_checkout = |line: &&str| {
        ["cargo ", "PORTA_TEST", "python3 ", "scripts/", "sudo ", "tar "].iter().any(|start| line.starts_with(start))
    };
    let examples =
        blocks("sh").map(|block| Vec::from_iter(block.lines().filter(|line| !is_of_the_checkout(line))).join("\n"));
    assert!(examples.filter(|example| !example.is_empty()).inspect(|example| run_example(example)).count() > 10);
}

#[test]
fn every_command_has_an_example_in_its_help_that_works() {
    in_own_network!();
    let world = World::new();
    let help = world.sh("porta --help").ok().stdout.clone();
    let listed = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap().lines();
    let commands = listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    for command in commands.map(|name| format!("porta {name}")).chain(["porta-exec".into()]) {
        let help = world.sh(&format!("{command} --help")).ok().stdout.clone();
        let examples = help.split_once("Examples:\n").unwrap().1.lines().map(str::trim);
        assert!(examples.inspect(|example| run_example(example)).count() > 0, "{command}");
    }
}

#[test]
fn every_policy_in_the_docs_compiles() {
    let world = World::new();
    let compile = |block: &&str| {
        std::fs::write(world.project.join("porta.toml"), block).unwrap();
        world.sh("porta compile").ok();
    };
    assert!(blocks("toml").inspect(compile).count() > 2);
}

#[test]
fn the_github_action_fails_on_a_stale_lock_and_reports_a_gain() {
    let world = World::new().with(
        "git init -q; mkdir app; cd app; porta init native true; porta compile --lock; git add .; git commit -qm x
        echo 'allow-read = [\"~/.npmrc\"]' >> porta.toml",
    );
    std::fs::write(world.root.join("check.sh"), include_str!("../../.github/actions/check-plan/check.sh")).unwrap();
    let check = || world.sh("cd app; BASE=$(git rev-parse HEAD) GITHUB_STEP_SUMMARY=$ROOT/summary bash $ROOT/check.sh");
    check().exits(1).says("is stale");
    world.sh("cd app; porta compile --lock").ok();
    check().ok();
    assert!(world.read("../summary").contains(".npmrc"));
}
