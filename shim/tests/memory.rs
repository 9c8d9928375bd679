//! These make cgroups, so they run only in the kernel matrix's guests.

use std::process::Command;
use std::{env, fs};

use crate::support::{Ran, World};

const TOUCH: &str =
    r#"porta run $MODE --max-memory-mb 64 --report ../report -- sh -c "python3 -c 'b\"x\" * ($0 << 20)'; true""#;

fn assert_ceiling_holds(world: &World, run: impl Fn(&str) -> Ran) {
    run("8").ok();
    run("200").exits(137).says("--max-memory-mb");
    let report = world.json("../report");
    assert_eq!((report["outcome"].as_str(), report["limit"].as_str()), (Some("limit"), Some("max-memory-mb")));
}

#[test]
#[ignore = "makes cgroups"]
fn a_delegated_cgroup_holds_the_ceiling() {
    let world = World::new();
    let cgroup = format!("/sys/fs/cgroup/{}", world.root.file_name().unwrap().display());
    let delegate = "mkdir -p $0/shell; echo +memory > $0/cgroup.subtree_control; chown -R 65534 $0";
    assert!(Command::new("sh").args(["-ec", delegate, &cgroup]).status().unwrap().success());
    let run = |mib: &str| {
        let mut started = crate::support::Started::of(world.shell(&format!("echo ready; read line; {TOUCH}")).arg(mib));
        fs::write(format!("{cgroup}/shell/cgroup.procs"), started.child.id().to_string()).unwrap();
        started.finish()
    };
    assert_ceiling_holds(&world, run);
    // This fails if porta left a cgroup in it.
    fs::remove_dir(format!("{cgroup}/shell")).and_then(|()| fs::remove_dir(&cgroup)).unwrap();
}

#[test]
#[ignore = "makes cgroups"]
fn the_systemd_user_manager_holds_the_ceiling() {
    let uid = env::var("PORTA_TEST_USER_MANAGER").ok().and_then(|uid| uid.parse().ok());
    need!(uid.is_some(), "a user whose systemd manager is running");
    let world = World::of(uid);
    assert_ceiling_holds(&world, |mib| Ran::of(world.shell(TOUCH).arg(mib)));
    let limits =
        "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup) && pwd | grep -c user@ && cat memory.max memory.swap.max";
    world.run("--max-memory-mb 64", limits).prints("1\n67108864\n0");
}
