//! `porta setup`, under a throwaway root in which the parser only records how it was called.

use std::process::Command;

use crate::support::{HOST, Ran, World, host};

#[test]
fn setup_installs_a_copy_with_a_profile_for_it_alone_and_undoes_that() {
    need!(HOST.is_root, "root");
    let world = World::of(None).with(
        r#"mkdir -p root/usr/local/bin root/etc/apparmor.d root/sbin root/proc root/from root/bin; cp ../bin/* root/from
           for file in /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*'); do cp --parents -L $file root; done
           printf '#!/bin/sh\necho "$@" >> /parsed\n' > root/sbin/apparmor_parser; chmod -R u+x,go-w root"#,
    );
    let setup = |flag| {
        let mut command = Command::new("unshare");
        command
            .args(["--mount", "--mount-proc", "--root"])
            .arg(world.project.join("root"))
            .args(["/from/porta", "setup"]);
        Ran::of(command.args(Option::<&str>::into_iter(flag)).env_remove("KUBERNETES_SERVICE_HOST"))
    };
    let installed = || world.sh("cd root; ls usr/local/bin etc/apparmor.d | grep -c porta").stdout;
    assert!(setup(Some("--dry-run")).ok().stdout.contains("userns,"));
    world.sh("touch root/.dockerenv").ok();
    setup(None).exits(125).says("container");
    world.sh("rm root/.dockerenv; chmod o+w root/usr/local/bin").ok();
    setup(None).exits(125).says("others than root");
    assert_eq!(installed(), "0\n");

    world.sh("chmod o-w root/usr/local/bin").ok();
    setup(None).ok();
    assert_eq!(installed(), "6\n");
    world.sh("stat -c '%u %a' root/usr/local/bin/porta-exec").prints("0 755");
    assert!(
        world.read("root/etc/apparmor.d/porta").contains(" /usr/local/bin/porta{,-exec,-broker} flags=(unconfined)")
    );
    setup(Some("--undo")).ok();
    assert_eq!(installed(), "0\n");
    assert_eq!(world.read("root/parsed"), "--replace /etc/apparmor.d/porta\n--remove /etc/apparmor.d/porta\n");
    World::new().sh("porta setup").exits(125);
}

mod toolchains {
    use super::*;

    /// Only the syntax: nothing is loaded. The rule `userns` needs AppArmor 4, so an older parser checks all but that.
    #[test]
    fn the_profile_parses() {
        need!(host::has_program("apparmor_parser"), "apparmor_parser");
        let world = World::of(None).with(
            r#"porta setup --dry-run | sed -n '/^# Written/,/^}/p' > profile
               test -e /etc/apparmor.d/abi/4.0 || sed -i '/^abi /d; /userns,/d' profile"#,
        );
        let path = std::env::var("PATH").unwrap();
        let parse = format!(
            "PATH='{path}' apparmor_parser --config-file /dev/null --skip-kernel-load --skip-cache --names profile"
        );
        world.sh(&parse).ok().prints("porta");
        world.sh(&format!("sed -i 's/flags=/flogs=/' profile; ! {parse}")).ok();
    }
}
