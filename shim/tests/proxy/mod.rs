//! The proxy, between real clients and servers that each test starts in a network namespace of its own.

mod audit;
mod credentials;
mod echoes;
mod filtering;
mod http;
mod isolation;
mod load;
mod names;
mod ports;
mod toolchains;
mod upstream;
mod wasm;

use std::cell::RefCell;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{Ran, Started, World};

/// The real credential. Its `/` and `+` are spelt differently in a URL.
const VALUE: &str = "sk-real/0123+456789abcdef";
/// The part of it that every spelling but base64 keeps.
const TELLTALE: &str = "456789abcdef";

/// Every name under `.test` leads to the test's servers.
const LOCAL: &str = "--proxy-ca ca.pem --proxy-resolve '*.test=127.0.0.1:443' --proxy-resolve '*.test:80=127.0.0.1:80' \
    --proxy-resolve '*.test:7000=127.0.0.1:7000'";
const TUNNELLED: &str = "--proxy-allow api.test";
const INTERCEPTED: &str = "--credential API_KEY=api.test/v1";

const PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
const SERVERS: &str = include_str!("servers.py");
const CLIENT: &str = include_str!("client.py");

pub const CERTIFICATES: &str = r#"
    new() { openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "$@" \
        -addext subjectKeyIdentifier=hash; }
    new -subj /CN=authority -keyout ../outside/ca.key -out ca.pem \
        -addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign
    new -subj /CN=server -keyout ../outside/server.key -out ../outside/server.pem -CA ca.pem -CAkey ../outside/ca.key \
        -addext authorityKeyIdentifier=keyid \
        -addext "subjectAltName=$(printf 'DNS:%s.test,' api '*.api' other far fickle registry)DNS:localhost"
"#;

/// A world with `servers.py` running beside it, as its name server too. `API_KEY` holds [`VALUE`].
struct Lab {
    servers: Servers,
    env: Vec<(&'static str, String)>,
    world: World,
}

impl Lab {
    fn new() -> Self {
        let world = World::new().with(CERTIFICATES);
        let lab = Self { servers: Servers::start(&world, &[]), env: Vec::new(), world };
        lab.replace_file("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        lab.replace_file("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
        lab.with_env("API_KEY", VALUE)
    }

    fn with_env(mut self, name: &'static str, value: &str) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// In this test's mount namespace.
    fn replace_file(&self, path: &str, text: &str) {
        assert!(std::env::var_os("PORTA_TEST_OWN_NETWORK").is_some());
        let ours = self.world.root.join(path.replace('/', "-"));
        fs::write(&ours, text).unwrap();
        administer(&format!("mount --bind {} {path}", ours.display())).ok();
    }

    /// A second host at 192.0.2.2, across a link on which this one is 192.0.2.1. `None` if the kernel has no veth.
    fn far_host(&self) -> Option<Servers> {
        let far = Servers::start(&self.world, &["unshare", "--net"]);
        let pid = far.0.borrow().child.id();
        administer(&format!("ip link add near type veth peer name far netns {pid}")).status.success().then_some(())?;
        let up = |link, host| format!("ip address add 192.0.2.{host}/24 dev {link} && ip link set {link} up");
        administer(&format!("{} && nsenter -t {pid} -n sh -c '{}'", up("near", 1), up("far", 2))).ok();
        Some(far)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.world.shell(script);
        command.envs(self.env.iter().cloned());
        command
    }

    fn sh(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(script))
    }

    /// The timeout only keeps a failure from hanging.
    fn sandboxed(&self, flags: &str, interpreter: &str, script: &str) -> Command {
        let mut command = self.shell(&format!(r#"exec porta run $MODE --timeout 120 {flags} -- {interpreter} "$0""#));
        command.arg(script);
        command
    }

    fn run(&self, flags: &str, script: &str) -> Ran {
        Ran::of(&mut self.sandboxed(flags, "sh -c", script))
    }

    /// With `client.py` in scope.
    fn python(&self, flags: &str, code: &str) -> Ran {
        Ran::of(&mut self.sandboxed(flags, "python3 -c", &with_client(code)))
    }

    fn start(&self, flags: &str, script: &str) -> Started {
        Started::of(&mut self.sandboxed(flags, "sh -c", script))
    }

    fn seen(&self, kind: &str) -> Vec<String> {
        self.servers.seen(kind)
    }

    /// `audit.jsonl`, as "decision host:port".
    fn decisions(&self) -> Vec<String> {
        let decision = |line| {
            let entry: serde_json::Value = serde_json::from_str(line).unwrap();
            format!("{} {}:{}", entry["decision"].as_str().unwrap(), entry["host"].as_str().unwrap(), entry["port"])
        };
        self.world.read("audit.jsonl").lines().map(decision).collect()
    }

    /// The directory in /proc of this world's proxy, while it lives.
    fn proxy(&self) -> Option<PathBuf> {
        let ours = format!("{}/bin/porta-proxy\0", self.world.root.display());
        let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes.find(|process| fs::read(process.join("cmdline")).is_ok_and(|words| words == ours.as_bytes()))
    }
}

struct Servers(RefCell<Started>);

impl Servers {
    fn start(world: &World, wrapper: &[&str]) -> Self {
        let mut command = Command::new("env");
        command.args(wrapper).args(["python3", "-c", SERVERS]).env_clear().env("PATH", PATH).env("VALUE", VALUE);
        Self(Started::of(command.current_dir(world.root.join("outside"))).into())
    }

    /// Everything of one kind that has reached them. It is kept in memory, where no sandbox can read it.
    fn seen(&self, kind: &str) -> Vec<String> {
        serde_json::from_str(&self.0.borrow_mut().ask(kind)).unwrap()
    }
}

/// With the rights of the test itself, over its own namespaces.
fn administer(script: &str) -> Ran {
    Ran::of(Command::new("sh").args(["-c", script]).env("PATH", PATH))
}

fn local(flags: &str) -> String {
    format!("{LOCAL} {flags}")
}

/// Takes off the indentation that `code` has as a Rust literal.
fn with_client(code: &str) -> String {
    format!("{CLIENT}\nif True:\n        {}", code.trim_start())
}

#[track_caller]
fn assert_hidden(ran: &Ran) {
    assert!(!ran.stdout.contains(TELLTALE) && !ran.stderr.contains(TELLTALE), "{ran:#?}");
}
