//! The built-in presets, and how presets compose.

use crate::support::World;

#[test]
fn every_listed_preset_prints_runs_and_survives_its_lock() {
    let world = World::new();
    let listing = world.sh("porta presets").ok().stdout.clone();
    let names: Vec<_> = listing.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert!(names.len() >= 19, "{listing}");
    for name in names {
        let script = format!(
            r#"set -e; rm -f porta.*; porta presets {name} > ../{name}.toml
            printf '[runtime]\ncommand = "true"\n[sandbox]\npreset = "{name}"\n[plan]\ntargets = ["linux-x86_64", "macos"]\n' > porta.toml
            porta compile --lock; porta diff porta.plan porta.toml; porta diff porta.toml porta.plan; porta up $MODE --trust
            sed -i 's|"{name}"|"../{name}.toml"|' porta.toml; porta diff porta.plan porta.toml"#
        );
        assert_eq!(world.sh(&script).ok().stderr, "", "{name}");
    }
    world.sh("porta presets agnet").refused("did you mean `agent`?");
}

#[test]
fn the_agent_preset_closes_home_and_what_steers_other_agents() {
    let world = World::new().with("git init -q; mkdir ~/sibling; echo KEY=1 > ~/sibling/.env; echo own > .env");
    world.run("-v . --preset agent", "cat .env && echo x > f && git add f && git commit -qm x").ok().prints("own");
    for attempt in ["cat ~/sibling/.env", "echo >> .env", "echo > AGENTS.md", "mkdir -p .claude/rules"] {
        world.run("-v . --preset agent", attempt).denied();
        world.run("-v .", attempt).ok();
    }
}

#[test]
fn the_ci_preset_passes_what_names_the_build_and_no_token() {
    let world = World::new();
    let run = |preset| {
        let caller = "CI=true GITHUB_SHA=abc GITHUB_TOKEN=t GITHUB_ENV=e CI_JOB_TOKEN=t";
        world.sh(&format!("{caller} porta run $MODE --preset {preset} -- env | grep '^CI\\|^GITHUB'"))
    };
    run("ci").prints("CI=true\nGITHUB_SHA=abc");
    run("default").prints("");
}

#[test]
fn presets_carry_mounts_variables_hosts_and_credentials_and_the_user_has_the_last_word() {
    let world = World::new().with(
        r#"mkdir ../outside/data
        printf '[sandbox]\nmounts = ["data"]\n[env]\nA = "base"\nB = "base"\nC = "base"\n' > ../outside/base.toml
        printf 'extends = ["default", "base.toml"]\n[env]\nB = "team"\n[proxy]\nallow = ["a.test"]\n' > ../outside/team.toml
        printf '[[credentials]]\nname = "KEY"\nhosts = ["b.test"]\noptional = true\n' >> ../outside/team.toml"#,
    );
    let team = "--preset ../outside/team.toml";
    let script = format!("C=own porta run $MODE {team} --env-pass C -- sh -c 'touch made; echo $A $B $C'");
    world.sh(&script).ok().prints("base team own");
    assert!(world.has("../outside/data/made"));
    for (host, flags, code) in [
        ("a.test", "", 0),
        ("b.test", "", 0),
        ("c.test", "", 1),
        ("a.test", "--no-net", 1),
        ("b.test", "--preset offline", 1),
        ("localhost:11434", "--preset offline --allow-net localhost:11434", 0),
        ("c.test", "--preset offline --proxy-allow c.test", 125),
    ] {
        world.sh(&format!("porta can connect {host} {team} {flags}")).exits(code);
    }
}

#[test]
fn the_untrusted_preset_reaches_only_what_is_named() {
    let world = World::new();
    for (question, flags, code) in [
        ("connect a.test", "", 1),
        ("connect localhost:5432", "", 1),
        ("connect a.test", "--proxy-deny b.test", 1),
        ("connect a.test", "--credential KEY=b.test", 1),
        ("connect a.test", "--proxy-allow a.test", 0),
        ("bind 3000", "--publish 3000", 0),
        ("bind 3000", "--no-net", 1),
        ("read ~/sibling/.env", "", 1),
    ] {
        world.sh(&format!("porta can {question} --preset untrusted {flags}")).exits(code);
    }
}

#[test]
fn a_run_cannot_point_a_presets_tools_elsewhere() {
    let world = World::new().with(
        r#"mkdir ~/tools ~/sibling; touch ~/tools/f ~/sibling/f
        printf 'extends = "agent"\n[read]\ntools = ["own", "~/tools"]\n' > tools.toml"#,
    );
    world.run("-v . --preset tools.toml", "ln -s ~/sibling own && cat ~/tools/f").ok();
    world.run("-v . --preset tools.toml", "cat own/f").denied();
}

#[test]
fn a_symlink_in_a_cloned_project_opens_nothing_as_a_tool() {
    let world = World::new().with(
        r#"mkdir ~/tools ~/sibling; touch ~/tools/f ~/sibling/f; ln -s ~/sibling own
        printf 'extends = "agent"\n[read]\ntools = ["own", "~/tools"]\n' > tools.toml"#,
    );
    world.run("-v .:ro --preset tools.toml", "cat ~/tools/f").ok();
    world.run("-v .:ro --preset tools.toml", "cat own/f").denied();
}

#[test]
fn a_cloned_policy_needs_trust_to_undo_the_users_own_preset() {
    let world = World::new();
    let plain = "[runtime]\ncommand = 'true'\n";
    for (more, gain) in [("[sandbox]\nread-policy = 'open'", "read ~"), ("[proxy]\nallow = ['*']", "connect to")] {
        std::fs::write(world.project.join("porta.toml"), plain).unwrap();
        world.sh("porta trust --revoke > /dev/null; porta up --preset untrusted").ok();
        std::fs::write(world.project.join("porta.toml"), format!("{plain}{more}")).unwrap();
        world.sh("porta up $MODE").ok();
        world.sh("porta up --preset untrusted").refused(gain);
        world.sh("porta trust > /dev/null; porta up --preset untrusted").ok();
    }
}

#[test]
fn a_credentials_file_stays_closed_when_the_network_is() {
    let world = World::new().with(
        r#"echo k > ~/key; printf '[[credentials]]\nname = "K"\nhosts = ["a.test"]\nfrom = { file = "~/key" }\n' > keys.toml"#,
    );
    world.run("--no-net", "cat ~/key").ok();
    world.run("--no-net --preset keys.toml", "cat ~/key").denied();
}

#[test]
fn with_no_preset_named_the_logins_of_agents_and_build_tools_are_closed() {
    let world = World::new().with("mkdir ~/.claude ~/.codex ~/.m2");
    for login in ["~/.claude/.credentials.json", "~/.claude.json", "~/.codex/auth.json", "~/.m2/settings.xml"] {
        world.sh(&format!("echo token > {login}")).ok();
        world.run("", &format!("cat {login}")).denied();
        world.run(&format!("--allow-read {login}"), &format!("cat {login}")).ok().prints("token");
    }
}

#[test]
fn every_built_in_preset_keeps_the_credential_stores_and_hooks_closed() {
    let world = World::new().with("git init -q; mkdir ~/.ssh; touch ~/.ssh/key ~/notes");
    let listing = world.sh("porta presets").ok().stdout.clone();
    assert!(listing.contains("home-closed"));
    let can = |what: &str, preset: &str| world.sh(&format!("porta can {what} -v . -v ~ --preset {preset}"));
    for what in ["read ~/.ssh/key", "write .git/hooks/pre-commit"] {
        for line in listing.lines() {
            can(what, line.split(' ').next().unwrap()).exits(1);
        }
        can(what, "none").ok();
    }
    world.run("--preset home-closed", "cat ~/notes").denied();
    world.run("--preset home-closed --read-policy open", "cat ~/notes").ok();
}
