//! The `browser` preset.

use std::fs;
use std::process::Command;

use super::{Lab, assert_nothing_refused};
use crate::support::host::has_program;
use crate::support::{Ran, World};

/// Chromium on the run's own page. The flags keep it from asking for any other host.
pub(super) const CHROMIUM: &str = "python3 page.py chromium --headless --dump-dom --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'";
pub(super) const DRAWN: &str = "drawn 42";

/// Not as root, for whom Chromium has no sandbox of its own.
pub(super) fn lab() -> Lab {
    let lab = Lab::of(World::new());
    fs::write(lab.world.project.join("page.py"), include_str!("page.py")).unwrap();
    // Chromium tries the system's bus, and must not find this machine's.
    Ran::of(Command::new("sh").args(["-c", "[ ! -d /run/dbus ] || mount -t tmpfs none /run/dbus"])).ok();
    lab
}

#[test]
fn chromium_renders_a_page_that_the_run_serves() {
    need!(has_program("chromium"), "chromium");
    in_own_network!();
    let lab = lab();
    let before = lab.home();
    let script = format!("{CHROMIUM} --no-sandbox --screenshot=page.png");
    assert!(!lab.run("", &script).stdout.contains(DRAWN));
    for flags in ["", "--read-policy strict", "--preset agent", "--preset untrusted"] {
        let ran = lab.run(&format!("--preset browser {flags}"), &script);
        assert!(ran.ok().stdout.contains(DRAWN), "{flags}: {ran:#?}");
        assert_nothing_refused(&ran);
        lab.sh("head -c 4 page.png | tail -c 3 && rm page.png").ok().prints("PNG");
    }
    assert_eq!(lab.home(), before);
}

#[test]
fn playwrights_browsers_can_be_run_and_not_changed() {
    in_own_network!();
    let lab = lab();
    lab.sh("mkdir -p ~/.cache/ms-playwright && cp /bin/echo ~/.cache/ms-playwright").ok();
    let flags = "--preset browser --read-policy strict";
    lab.run(flags, "$XDG_CACHE_HOME/ms-playwright/echo ran; touch $XDG_CACHE_HOME/other").ok().prints("ran");
    lab.run(flags, "touch $XDG_CACHE_HOME/ms-playwright/other").denied();
}
