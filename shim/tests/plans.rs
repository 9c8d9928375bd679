use std::fs;

use porta_plan::codec;

use crate::support::{HOST, World};

#[test]
fn the_same_policy_gives_the_same_bytes_in_any_order() {
    let world = World::new().with("mkdir a b");
    world.sh("porta compile -v a -v b:ro -e X=1 -e Y=2 --protect p -o 1 && porta compile --protect p -e Y=2 -v ./b/:ro -e X=1 -v $PWD/a -o 2").ok();
    world.sh("cmp 1 2 && porta compile -v a -o 2 && ! cmp -s 1 2").ok();
}

#[test]
fn generated_plans_round_trip() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(2);
    let choices = [
        "-v .",
        "-v 'a b:ro'",
        "--deny-read ~/é",
        "--allow-read /etc",
        "--protect 'x\ny'",
        "--private-tmp",
        "-e A=1",
        "--secret S",
        "--allow-net '*:443'",
        "--timeout 9",
        "--target linux-aarch64",
        "--read-policy strict",
        "--preset none",
        "--accept-gap closed-paths",
    ];
    for _ in 0..20 {
        let flags: Vec<_> = choices.into_iter().filter(|_| random.bool()).collect();
        let flags = format!("--landlock-abi {} {}", random.u8(4..11), flags.join(" "));
        let printed = world.sh(&format!("porta compile {flags} -o plan.bin --format json"));
        assert_eq!(world.sh("porta show plan.bin --format json").ok().stdout, printed.ok().stdout);
        let bytes = fs::read(world.project.join("plan.bin")).unwrap();
        assert_eq!(codec::encode(&codec::decode(&*bytes).unwrap()).unwrap(), bytes);
    }
}

#[test]
fn a_damaged_plan_is_refused() {
    let world = World::new().with("porta compile $MODE -v . -o plan.bin");
    world.sh("porta-exec plan.bin -- true").ok();
    let whole = fs::read(world.project.join("plan.bin")).unwrap();
    let flipped = |bit: usize| {
        let mut bytes = whole.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    };
    let mut random = fastrand::Rng::with_seed(3);
    let bits: Vec<_> = (0..160).chain((0..2000).map(|_| random.usize(..whole.len() * 8))).collect();
    let cut = (0..whole.len()).map(|length| whole[..length].to_vec());
    let damaged: Vec<_> = bits.into_iter().map(flipped).chain(cut).chain([[&whole[..], b"\n"].concat()]).collect();
    assert!(damaged.iter().all(|bytes| codec::decode(&**bytes).is_err()));
    for bytes in random.choose_multiple(&damaged, 40) {
        fs::write(world.project.join("damaged.bin"), bytes).unwrap();
        world.sh("porta-exec damaged.bin -- echo ran").refused("cannot use the plan");
    }
    fs::write(world.project.join("damaged.bin"), flipped(8 * 8)).unwrap();
    world.sh("porta-exec damaged.bin -- echo ran").refused("format version 3");
    world.sh("porta-exec /dev/zero -- echo ran").refused("not a binary plan");
}

#[test]
fn a_plan_for_another_host_is_refused() {
    let world = World::new();
    let other = if cfg!(target_arch = "x86_64") { "linux-aarch64" } else { "linux-x86_64" };
    world.sh(&format!("porta compile --target {other} -o plan.bin && porta-exec plan.bin -- echo ran")).refused(other);
    world.sh("porta compile $MODE --landlock-abi 1 -o plan.bin && porta-exec plan.bin -- echo ran").ok().prints("ran");
    if HOST.abi < 10 {
        world
            .sh("porta compile --landlock-abi 10 -o plan.bin && porta-exec plan.bin -- echo ran")
            .refused("needs Landlock ABI 10");
    }
}

#[test]
fn a_store_made_after_the_plan_is_closed_by_it() {
    let world = World::new().with("porta compile $MODE -o plan.bin; for h in ~ ../outside; do mkdir $h/.aws; echo k | tee $h/.aws/k > $h/open; done");
    world.sh("porta-exec plan.bin -- cat ~/open").ok();
    world.sh("porta-exec plan.bin -- cat ~/.aws/k").denied();
    // Both the home of the launch and the home that it was compiled for.
    world.sh("HOME=$ROOT/outside porta-exec plan.bin -- cat ../outside/.aws/k").denied();
    world.sh("HOME=$ROOT/outside porta-exec plan.bin -- cat ../home/.aws/k").denied();
}

#[test]
fn the_accounts_home_is_closed_when_home_points_elsewhere() {
    need!(HOST.is_root, "root, to give an account a home");
    in_own_network!();
    let world = World::new().with("mkdir ../outside/.ssh; echo key | tee ../outside/.ssh/id > ../outside/open");
    fs::write(world.root.join("passwd"), format!("u:x:65534:65534::{}/outside:/bin/sh\n", world.root.display()))
        .unwrap();
    let mut mount = std::process::Command::new("mount");
    assert!(mount.arg("--bind").arg(world.root.join("passwd")).arg("/etc/passwd").status().unwrap().success());
    world.run("", "cat ../outside/open").ok();
    world.run("", "cat ../outside/.ssh/id").denied();
}

#[test]
fn a_grant_that_has_gone_or_become_a_symlink_refuses_the_run() {
    let world = World::new();
    world.sh("porta compile $MODE -v out/deep --env-file vars -o plan.bin").ok().says("does not exist");
    world.sh("echo A=1 > vars; porta-exec plan.bin -- echo ran").refused("does not exist");
    world.sh("mkdir -p out/deep; porta-exec plan.bin -- echo ran").ok();
    world
        .sh("mv out ../outside; ln -s ../outside/out out; porta-exec plan.bin -- echo ran")
        .refused("has become a symlink");
    world
        .sh("rm out; mv ../outside/out .; mv vars ..; ln -s ../vars; porta-exec plan.bin -- echo ran")
        .refused("has become a symlink");
}

#[test]
fn project_moves_the_plan() {
    let world = World::new().with("porta compile $MODE -v . -o ../plan.bin");
    world.sh("porta-exec --project ../outside ../plan.bin -- touch ../outside/x").ok();
    world.sh("porta-exec --project ../outside ../plan.bin -- touch x").denied();
}

#[test]
fn a_plan_holds_where_secrets_are_and_not_what_they_are() {
    let world = World::new()
        .with("echo A=hunter2 > vars; B=hunter3 porta compile $MODE --env-file vars --secret B -o plan.bin");
    world.sh("grep -c hunter plan.bin").prints("0");
    world.sh("B=later porta-exec plan.bin -- sh -c 'echo $A $B'").prints("hunter2 later");
    world.sh("porta compile --secret B=x -o other.bin").refused("from-env = true");
}

#[test]
fn writing_a_plan_destroys_nothing_else() {
    let world = World::new().with("echo notes > notes; ln -s ../outside/planted link");
    world.sh("porta compile -o notes").refused("is not a plan");
    world.sh("porta compile -o link && porta compile -o link").ok();
    assert_eq!((world.read("notes").as_str(), world.has("../outside/planted")), ("notes\n", false));
}

#[test]
fn the_shim_needs_no_loader() {
    let world = World::new();
    let has_loader = |program| world.sh(&format!("head -c 4096 {program} | grep -aq /ld-linux")).status.success();
    assert_eq!([has_loader("/bin/sh"), has_loader("../bin/porta-exec")], [true, false]);
}

#[test]
fn a_report_never_takes_the_place_of_a_policy_or_a_plan() {
    let world = World::new().with("porta init native true; porta compile -o plan; echo an old report > report");
    world.sh("porta up --report porta.toml").refused("name another file");
    world.sh("porta-exec --report plan plan").refused("name another file");
    world.sh("porta up $MODE --report report && porta-exec --report report plan && grep -c exited report").ok();
}
