//! Real builds under the toolchain presets, in a network of their own that holds only the test's registry.

mod browser;
mod credentials;
mod go;
mod java;
mod nested;
mod node;
mod python;
mod rust;

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::proxy::CERTIFICATES;
use crate::support::{HOST, Ran, Started, World};

/// The registry, and no other host.
const PROXIED: &str = "--proxy-allow registry.test:80 --proxy-resolve registry.test:80=127.0.0.1:80";

/// A used home. Some tools stop at a settings file that is there and cannot be read.
const HOME: &str = r#"
    mkdir -p ~/.cargo ~/.config/go ~/.config/pip ~/.config/uv ~/.local/bin ~/.m2
    touch ~/.cargo/config.toml ~/.cargo/credentials.toml ~/.config/go/env ~/.config/pip/pip.conf ~/.config/uv/uv.toml \
        ~/.netrc ~/.npmrc
    echo '<settings/>' > ~/.m2/settings.xml
"#;

struct Toolchain {
    preset: &'static str,
    /// Puts the tools in the throwaway home, where their installers would.
    install: &'static str,
    /// Publishes a package at `$REGISTRY`, and writes a project that needs it.
    project: &'static str,
    /// Installs, builds and tests.
    build: &'static str,
    /// Removes all that `build` left in the project.
    clean: &'static str,
    /// As `build`, with no registry.
    offline: &'static str,
    /// What the project's test prints.
    passed: &'static str,
    /// How `offline` fails without the preset.
    complaint: &'static str,
}

impl Toolchain {
    fn builds_and_then_needs_no_registry(&self) {
        let lab = Lab::new();
        let mut registry = lab.publish(self, "http");
        let before = lab.home();
        // This fails, or keeps nothing.
        lab.run("", self.build);
        self.passes(&lab, "", self.build);
        registry.finish().ok();
        self.passes(&lab, "", self.offline);

        let without = lab.run("", &format!("exec 2>&1; {}; {}", self.clean, self.offline));
        assert!(!without.status.success() && without.stdout.contains(self.complaint), "{without:#?}");
        assert_eq!(lab.home(), before);
    }

    /// Each from an empty cache. The two presets close the home.
    fn builds_under_stricter_policies(&self) {
        let lab = Lab::new();
        let _registry = lab.publish(self, "http");
        for flags in ["--read-policy strict", "--preset agent"] {
            self.passes(&lab, flags, self.build);
            lab.sh("rm -r ~/.local/share/porta").ok();
        }
        // Java ignores the proxy's variables. It needs the run's resolver: so namespaces, and no entry in this file.
        if HOST.namespaces || self.preset != "java" {
            lab.replace_file("/etc/hosts", "127.0.0.1 localhost\n");
            self.passes(&lab, &format!("--preset untrusted {PROXIED}"), self.build);
        }
    }

    fn passes(&self, lab: &Lab, flags: &str, script: &str) {
        lab.sh(self.clean).ok();
        let ran = lab.run(&format!("{flags} --preset {}", self.preset), script);
        assert!(ran.status.success() && ran.stdout.contains(self.passed), "{flags}: {ran:#?}");
        assert_nothing_refused(&ran);
    }
}

struct Lab {
    world: World,
}

impl Lab {
    /// As whoever runs the tests, whose toolchains it uses.
    fn new() -> Self {
        Self::of(World::of(None))
    }

    fn of(world: World) -> Self {
        assert!(env::var_os("PORTA_TEST_OWN_NETWORK").is_some());
        let lab = Self { world: world.with(HOME) };
        // Java and Chromium take the home from the account.
        let account = lab.sh(r#"echo "user:x:$(id -u):$(id -g)::$HOME:/bin/sh""#).stdout;
        lab.replace_file("/etc/passwd", &account);
        lab.replace_file("/etc/hosts", "127.0.0.1 localhost registry.test\n");
        lab.replace_file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
        lab.replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        lab
    }

    /// In this test's mount namespace.
    fn replace_file(&self, path: &str, text: &str) {
        let ours = self.world.root.join(path.replace('/', "-"));
        fs::write(&ours, text).unwrap();
        Ran::of(Command::new("mount").arg("--bind").arg(ours).arg(path)).ok();
    }

    /// Sets up the project. The registry runs until it is finished or dropped.
    fn publish(&self, toolchain: &Toolchain, scheme: &str) -> Started {
        let Toolchain { install, project, .. } = toolchain;
        let mut setup = self.shell(&format!("set -e; mkdir ../outside/registry\n{CERTIFICATES}{install}\n{project}"));
        let rustup = env::var("RUSTUP_HOME").unwrap_or(format!("{}/.rustup", env::var("HOME").unwrap()));
        setup.env("REAL_PATH", env::var("PATH").unwrap()).env("REAL_RUSTUP", rustup);
        Ran::of(setup.env("REGISTRY", format!("{scheme}://registry.test"))).ok();
        let mut server = Command::new("/usr/bin/python3");
        server.args(["-c", include_str!("registry.py")]).current_dir(self.world.root.join("outside/registry"));
        Started::of(server.env_clear())
    }

    fn shell(&self, script: &str) -> Command {
        let (root, path) = (self.world.root.display(), env::var("PATH").unwrap());
        // Without rustup, which has no toolchain in this home. pip runs any rustc that it finds.
        let path: Vec<_> = path.split(':').filter(|directory| !Path::new(directory).join("rustup").exists()).collect();
        let path = path.join(":");
        let mut command = self.world.shell(script);
        command.env("PATH", format!("{root}/bin:{root}/home/.cargo/bin:{root}/home/.local/bin:/usr/bin:/bin:{path}"));
        command
    }

    fn sh(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(script))
    }

    fn sandboxed(&self, flags: &str, script: &str) -> Command {
        let mut command = self.shell(&format!(r#"exec porta run $MODE -v . {flags} -- sh -ec "$0""#));
        command.arg(script);
        command
    }

    fn run(&self, flags: &str, script: &str) -> Ran {
        Ran::of(&mut self.sandboxed(flags, script))
    }

    /// Every file in the home but porta's own.
    fn home(&self) -> String {
        self.sh("find ~ -path ~/.local/share/porta -prune -o -type f -printf '%p %s\n' | sort").ok().stdout.clone()
    }
}

#[track_caller]
fn assert_nothing_refused(ran: &Ran) {
    assert!(!ran.stderr.contains("porta: "), "{ran:#?}");
}
