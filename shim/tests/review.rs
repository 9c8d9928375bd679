//! The lock, the diff, ceilings and trust.

use crate::support::{HOST, World};

fn sandbox(rules: &str) -> String {
    format!("[runtime]\ncommand = \"sh\"\n[sandbox]\n{rules}\n")
}

fn write(world: &World, file: &str, text: &str) {
    crate::support::Ran::of(world.shell(r#"printf %s "$1" > "$0""#).args([file, text])).ok();
}

#[test]
fn the_walk_through_in_the_docs_is_real() {
    let world = World::new().with("git init -q");
    let blocks = include_str!("../../docs/review.md").split("```console\n").skip(1);
    let steps: Vec<_> = blocks
        .flat_map(|block| {
            format!("\n{}", block.split("```").next().unwrap())
                .split("\n$ ")
                .skip(1)
                .map(str::to_owned)
                .collect::<Vec<_>>()
        })
        .collect();
    assert!(steps.len() > 4);
    for step in steps {
        let (command, output) = step.split_once('\n').unwrap_or((&step, ""));
        world.sh(command).prints(output.trim_end());
    }
}

#[test]
fn the_lock_is_the_same_in_any_home_and_checkout() {
    let policy = sandbox(
        "mounts = [\".\", \"../shared:ro\", \"~/cache\"]\ndeny-read = [\"../keys\", \"/var/tmp\"]\nallow-read = [\"/var/tmp\"]\npreset = \"../team.toml\"\n[plan]\ntargets = [\"linux-aarch64\", \"linux-x86_64\"]",
    );
    let lock = |directory: &str| {
        let world = World::new()
            .with(&format!("mkdir -p {directory}; echo 'extends = \"default\"' > {directory}/../team.toml"));
        write(&world, &format!("{directory}/porta.toml"), &policy);
        world.sh(&format!("cd {directory}; porta compile --lock && porta compile --check")).ok();
        world.read(&format!("{directory}/porta.plan"))
    };
    let first = lock("a");
    assert_eq!(first, lock("../home/code/other-name"));
    assert!(
        first.contains("target linux-aarch64")
            && first.contains("target linux-x86_64")
            && first.contains("$PROJECT/../shared")
    );
}

#[test]
fn up_keeps_to_the_lock_which_the_run_cannot_change() {
    let world = World::new();
    write(&world, "porta.toml", &sandbox("timeout = 60"));
    world.sh("porta compile --check").exits(1).says("there is no porta.plan");
    world.sh("porta compile --lock && sed -i 's/$/\\r/' porta.plan && porta compile --check").ok();
    world.sh("porta up $MODE -- -c 'echo > porta.plan'").denied();
    write(&world, "porta.toml", &sandbox("timeout = 30\nno-net = true"));
    world.sh("porta up $MODE -- -c true").ok();
    write(&world, "porta.toml", &sandbox("timeout = 90"));
    world.sh("porta up $MODE -- -c 'echo ran'").refused("beyond porta.plan").says("porta.toml:4");
    assert!(world.sh("porta compile --check").exits(1).stdout.contains("+limit timeout 90"));
    world.sh("echo '<<<<<<<' > porta.plan; porta up $MODE -- -c 'echo ran'").refused("porta.plan:1");
}

#[test]
fn order_names_and_redundant_rules_are_no_change_in_any_form() {
    let world = World::new().with("for name in one two; do echo 'extends = \"default\"' > $name.toml; done");
    write(
        &world,
        "a.toml",
        &sandbox("preset = \"one.toml\"\ndeny-read = [\"x\", \"y\"]\n[proxy]\nallow = [\"*.a.test\"]"),
    );
    write(
        &world,
        "b.toml",
        &sandbox(
            "deny-read = [\"y\", \"x\", \"x/z\"]\npreset = \"two.toml\"\n[proxy]\nallow = [\"b.a.test\", \"*.A.test.\"]",
        ),
    );
    let warned = world.sh("porta compile a.toml --lock && porta compile b.toml --landlock-abi 10 -o b.bin");
    assert_eq!(warned.ok().stderr.matches("has no effect").count(), 2);
    for sides in ["a.toml b.toml", "porta.plan b.bin", "b.bin a.toml", "b.toml porta.plan"] {
        world.sh(&format!("porta diff {sides}")).ok().prints("The command gains nothing, and loses nothing.");
    }
    world
        .sh("grep -v 'refuse ptrace' porta.plan > edited; porta diff porta.plan edited")
        .exits(1)
        .prints("Gains\n  system calls     can now call ptrace");
    for trouble in ["a.toml absent", "nowhere:a.toml a.toml", "a.toml", "a.toml /dev/null"] {
        world.sh(&format!("porta diff {trouble}")).exits(2);
    }
}

#[test]
fn a_revisions_presets_and_symlinks_are_its_own_and_the_kernel_bears_the_examples_out() {
    let world = World::new().with(
        "git init -q; mkdir data; touch data/x; echo key > ~/keys; printf '[read]\\ndeny = [\"~/keys\"]' > team.toml",
    );
    write(&world, "porta.toml", &sandbox("preset = \"team.toml\"\nmounts = [\"data\"]"));
    world.sh("git add .; git commit -qm old; porta diff HEAD:porta.toml porta.toml").ok();
    let attempts =
        ["cat ~/keys", "touch $0/outside/x"].map(|attempt| format!("porta up $MODE --trust -- -c '{attempt}' $ROOT"));
    attempts.iter().for_each(|attempt| _ = world.sh(attempt).denied());
    let diff =
        world.sh("echo '[read]' > team.toml; rm -r data; ln -s ../outside data; porta diff HEAD:porta.toml porta.toml");
    assert!(
        diff.exits(1).stdout.contains("can now read ~/keys  (removed from team.toml:2)")
            && diff.stdout.contains("/outside  (porta.toml:5)"),
        "{diff:#?}"
    );
    attempts.iter().for_each(|attempt| _ = world.sh(attempt).ok());
}

#[test]
fn a_ceiling_refuses_each_rule_that_goes_beyond_it() {
    let world = World::new()
        .with("mkdir org; printf '[sandbox]\\ntimeout = 60\\n[proxy]\\nallow = [\"*.a.test\"]' > org/org.toml");
    write(&world, "porta.toml", &sandbox("timeout = 10\n[proxy]\nallow = [\"b.a.test\"]"));
    world.sh("porta compile --within org/org.toml").ok();
    write(&world, "porta.toml", &sandbox("timeout = 90\nunprotect = [\".envrc\"]\n[proxy]\nallow = [\"b.test\"]"));
    world
        .sh("porta compile --within org/org.toml")
        .refused("porta.toml:4:")
        .says("porta.toml:5:")
        .says("porta.toml:7:");
}

#[test]
fn the_machines_ceiling_binds_every_run() {
    need!(HOST.is_root, "root");
    in_own_network!();
    let world = World::new();
    let own_etc = "cp -a /etc/passwd /etc/ld.so.cache $0/outside; mkdir $0/outside/porta; printf '[sandbox]\\nno-net = true' > $0/outside/porta/ceiling.toml; mount --bind $0/outside /etc";
    assert!(std::process::Command::new("sh").args(["-ec", own_etc]).arg(&world.root).status().unwrap().success());
    world.run("-v . --no-net", "true").ok();
    world.run("-v .", "echo ran").refused("beyond /etc/porta/ceiling.toml");
    world.sh("porta compile").refused("reach any host");
}

#[test]
fn a_file_that_reaches_out_needs_trust() {
    let world = World::new()
        .with("ln -s ~ link; echo A=1 | tee vars > ../outside/vars; echo 'extends = \"default\"' > team.toml");
    for rules in [
        "mounts = [\"./vars\", \".\"]\nno-net = true",
        "env-file = \"vars\"\npreset = \"team.toml\"\n[env]\nA = \"1\"",
        "[proxy]\nallow = [\"a.test\"]",
    ] {
        write(&world, "porta.toml", &sandbox(rules));
        world.sh("porta up $MODE -v ../outside -- -c true").ok();
    }
    for rules in [
        "mounts = [\"../outside\"]",
        "mounts = [\"../outside:ro\"]",
        "mounts = [\"link\"]",
        "allow-read = [\"~/.ssh\"]",
        "env-pass = [\"TOKEN\"]",
        "env-file = \"../outside/vars\"",
        "unprotect = [\".git/hooks\"]",
        "preset = \"none\"",
        "accept-gap = [\"protected-names\"]",
        "[proxy]\naudit = \"log\"",
        "[proxy]\nallow = [\"a.test\"]\nresolve = [\"a.test=127.0.0.1:22\"]",
        "[[credentials]]\nname = \"A\"\nhosts = \"a.test\"\nfrom = { command = [\"sh\", \"-c\", \"echo x | tee $ROOT/executed\"] }",
    ] {
        write(&world, "porta.toml", &sandbox(rules));
        world.sh("porta up $MODE -- -c 'echo ran'").refused("not trusted");
        world.sh("porta compile -o plan.bin").refused("not trusted");
        world.sh("porta compile && porta explain && porta diff porta.toml porta.toml").ok();
        assert!(!world.has("../executed") && !world.has("plan.bin"));
        world.sh("porta up $MODE --trust -- -c 'echo ran'").ok().prints("ran");
    }
    assert!(world.has("../executed"));
}

#[test]
fn approval_is_of_the_grants_and_cannot_be_forged_from_inside() {
    let world = World::new().with("echo 'extends = \"default\"' > team.toml; mkdir ~/cache");
    let up = |rules: &str| {
        write(&world, "porta.toml", &sandbox(&format!("preset = \"team.toml\"\n{rules}")));
        world.sh("porta up $MODE -- -c 'echo ran'")
    };
    up("mounts = [\"~\"]").refused("write ~");
    assert!(world.sh("porta trust").ok().stdout.contains("write ~"));
    up("mounts = [\"~\"]").ok();
    world.sh("porta up $MODE -- -c 'touch ~/.local/state/porta/trust/x'").denied();
    up("mounts = [\"~/cache\", \".\"]").ok();
    up("mounts = [\"~\"]\nenv-pass = [\"TOKEN\"]").refused("TOKEN");
    world.sh("echo '[read]' > team.toml").ok();
    up("mounts = [\"~\"]").refused(".ssh");
    world.sh("echo 'extends = \"default\"' > team.toml; porta trust --revoke").ok();
    up("mounts = [\"~\"]").refused("not trusted");
    world.sh("echo y | script -qec 'porta up $MODE -- -c true' /dev/null").ok();
    up("mounts = [\"~\"]").ok();
}
