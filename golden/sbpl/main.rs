//! The macOS profile, read back and held against `porta can`. None of this asks a Mac.

// For the parser that pest generates.
extern crate alloc;

mod evaluator;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use evaluator::{Action, Datum, Profile};
use porta_plan::macos::{self, OfRun};
use porta_plan::{Access, Effect, Endpoint, Lowering, Plan, Platform, System};
use porta_policy::source::{KEYS, read_flag};
use porta_policy::{Host, Located, Problems, Request, Target};

const HOME: &str = "/Users/u";
const RUN: &str = "/private/var/tmp/run";

/// Everything exists, and nothing is a symlink.
struct Mac;

impl Host for Mac {
    fn home(&self) -> &Path {
        HOME.as_ref()
    }

    fn read(&self, _: &Path, _: usize) -> io::Result<String> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn locate(&self, path: &Path) -> Located {
        Located { path: path.components().collect(), exists: true, is_stream: false, links: Vec::new() }
    }
}

type Flags = Vec<(&'static str, String)>;

fn compile(flags: &[(&str, String)]) -> Result<Plan, String> {
    let (project, mut entries, mut problems) = (Path::new("/Users/u/p"), Vec::new(), Problems::default());
    for (flag, value) in flags {
        read_flag(KEYS.iter().find(|key| key.flag == Some(flag)).unwrap(), value, project, &mut entries, &mut problems);
    }
    let request =
        Request { project, target: Target { system: System::Macos, ..Target::PORTABLE }, grants_must_exist: false };
    porta_policy::compile(entries, problems, &Mac, request)
        .map(|compiled| compiled.plan())
        .map_err(|error| error.to_string())
}

fn launched(plan: &Plan) -> Profile {
    let Lowering::Macos(lowered) = &plan.lowering else { panic!() };
    let run = OfRun {
        directory: Some(RUN.as_ref()),
        proxy_port: plan.policy.network.proxy().map(|_| 50000),
        mark: Some("m"),
    };
    Profile::parse(&macos::profile(lowered, &plan.policy, &porta_policy::unresolved_rules(plan).0, &run).unwrap())
        .unwrap()
}

fn profile_of(flags: &[(&'static str, &str)]) -> Profile {
    launched(&compile(&Vec::from_iter(flags.iter().map(|&(flag, value)| (flag, value.into())))).unwrap())
}

#[track_caller]
fn allows(profile: &Profile, action: Action<'_>) -> bool {
    let [last, specific] = profile.allows(action);
    assert_eq!(last, specific, "the two readings differ on {action:?}");
    last
}

fn on<'a>(operation: &'a str, name: &'a str) -> Action<'a> {
    Action { operation, name, ..Action::default() }
}

const PATHS: [&str; 13] = [
    "/Users/u",
    "/Users/u/p",
    "/Users/u/p/a",
    "/Users/u/p/a/b",
    "/Users/u/p/ab",
    "/Users/u/.ssh",
    "/Users/u/.ssh/pub",
    "/Users/u/o",
    "/Users/u/o/.env",
    "/Users/u/.cargo",
    "/private/tmp/t",
    "/opt/x \"y\\ (z).*",
    "/Users",
];
const INSIDE: [&str; 9] =
    ["", "/x", "/a", "/.env", "/.ENV.local", "/.envrc", "/.git/hooks/x", "/bin/x", "/.claude/notes"];
const PORTS: [u16; 3] = [53, 443, 8080];

fn generate(random: &mut fastrand::Rng) -> Flags {
    let mode = random.u8(..4);
    let rule = |_| {
        let (path, port) = (random.choice(PATHS).unwrap(), random.choice(PORTS).unwrap());
        match (random.u8(..15), mode) {
            (0..3, _) => ("mount", path.into()),
            (3, _) => ("mount", format!("{path}:ro")),
            (4 | 5, _) => ("deny-read", path.into()),
            (6, _) => ("allow-read", path.into()),
            (7, _) => ("protect", random.choice(["a", "a/b", ".env", path]).unwrap().into()),
            (8, _) => ("allow-unix", path.into()),
            (9, _) => ("allow-device", "/dev/disk9".into()),
            (10, _) => ("private-tmp", String::new()),
            (_, 0) => ("no-net", String::new()),
            (11, 1) => ("allow-bind", port.to_string()),
            (_, 1) => ("allow-net", format!("*:{port}")),
            (11, 2) => ("publish", port.to_string()),
            (12, 2) => ("proxy-allow", "a.test".into()),
            (_, 2) => ("allow-net", format!("localhost:{port}")),
            _ => ("unprotect", ".envrc".into()),
        }
    };
    let mut flags: Flags = (0..8).map(rule).collect();
    flags.truncate(random.usize(..=8));
    flags.push(("read-policy", random.choice(["open", "home-closed", "strict"]).unwrap().into()));
    flags.push(("accept-gap", "published-ports".into()));
    flags
}

fn sample_paths(random: &mut fastrand::Rng, count: usize) -> Vec<String> {
    let fixed = ["/dev", "/dev/null", "/dev/disk9", "/dev/bpf0", "/usr/bin/x", "/System/Volumes/Data/Users/u/.ssh/x"];
    let any = |_| match random.u8(..8) {
        0 => random.choice(fixed).unwrap().into(),
        _ => [random.choice(PATHS).unwrap(), random.choice(INSIDE).unwrap()].concat(),
    };
    (0..count).map(any).collect()
}

const OPERATIONS: [(Access, &str, &str); 3] = [
    (Access::Read, "read", "file-read-data"),
    (Access::Write, "write", "file-write-data"),
    (Access::Connect, "connect", "network-outbound"),
];

#[test]
fn the_profile_allows_what_the_policy_does_under_either_reading() {
    let (mut random, mut compiled, mut answers) = (fastrand::Rng::with_seed(7), 0, BTreeSet::new());
    while compiled < 2000 {
        let flags = generate(&mut random);
        let Ok(plan) = compile(&flags) else { continue };
        let (profile, (rules, _), network) =
            (launched(&plan), porta_policy::unresolved_rules(&plan), &plan.policy.network);
        compiled += 1;
        for name in sample_paths(&mut random, 8) {
            let path = Path::new(&name);
            for (access, verb, operation) in OPERATIONS {
                let by_name = rules.closing_name(plan.policy.closed_names_on(Platform::Macos), path);
                let expected = rules.decide(access, path).allowed && (access != Access::Read || by_name.is_none());
                assert_eq!(allows(&profile, on(operation, &name)), expected, "{verb} {name} under {flags:?}");
                answers.insert((verb, expected));
            }
            let leads_to_a_guard =
                rules.beneath(path).any(|rule| matches!(rule.effect, Effect::Close | Effect::Protect));
            for operation in ["file-write-create", "file-write-unlink"] {
                let is_allowed = allows(&profile, on(operation, &name));
                assert!(
                    !is_allowed || (rules.writes_host(path) && !leads_to_a_guard),
                    "{operation} {name} under {flags:?}"
                );
                answers.insert((operation, is_allowed));
            }
            assert_eq!(
                allows(&profile, on("file-link", &name)),
                rules.writes_host(path),
                "link {name} under {flags:?}"
            );
        }
        let port = random.choice(PORTS).unwrap();
        let at = |operation, end, host| {
            allows(&profile, Action { address: Some((end, "tcp", host, port)), ..on(operation, "") })
        };
        let can_connect = |host| network.may_connect(&Endpoint::parse(host, Some(port)).unwrap());
        assert_eq!(at("network-outbound", "remote", "localhost"), can_connect("localhost"), "{port} under {flags:?}");
        assert_eq!(at("network-outbound", "remote", "a.test"), can_connect("a.test") && network.proxy().is_none());
        assert_eq!(at("network-inbound", "local", "localhost"), network.may_bind(port), "{port} under {flags:?}");
    }
    assert_eq!(answers.len(), 10, "{answers:?}");
}

/// On a Mac, both commands would look at the real files.
#[cfg(not(target_os = "macos"))]
#[test]
fn the_printed_profile_agrees_with_porta_can() {
    let porta = |start: &[&str], flags: &[String]| {
        let mut porta = Command::new(env!("CARGO_BIN_EXE_porta"));
        porta.args(start).args(flags).env("HOME", HOME).current_dir("/").output().unwrap()
    };
    let (mut random, mut answers) = (fastrand::Rng::with_seed(8), Vec::new());
    while answers.len() < 300 {
        let flags = generate(&mut random).into_iter().flat_map(|(flag, value)| [format!("--{flag}"), value]);
        let flags: Vec<_> = flags.filter(|word| !word.is_empty()).chain(["--target=macos".into()]).collect();
        let printed = porta(&["compile", "--format=sbpl"], &flags);
        let profile = Profile::parse(str::from_utf8(&printed.stdout).unwrap()).unwrap();
        for path in sample_paths(&mut random, if printed.status.success() { 10 } else { 0 }) {
            let (_, verb, operation) = random.choice(OPERATIONS).unwrap();
            let can = porta(&["can", verb, &path], &flags);
            answers.push(allows(&profile, on(operation, &path)));
            assert_eq!(can.status.code(), answers.last().map(|&allowed| (!allowed).into()), "{can:?} under {flags:?}");
        }
    }
    assert!(answers.contains(&true) && answers.contains(&false));
}

#[test]
fn the_hosts_facilities_are_closed_and_their_harmless_neighbours_are_not() {
    let profile = profile_of(&[("mount", ".")]);
    let with = |operation, name, fact| Action { fact, ..on(operation, name) };
    let pairs = [
        (on("mach-lookup", "com.apple.SecurityServer"), on("mach-lookup", "com.apple.system.opendirectoryd.libinfo")),
        (on("mach-lookup", "m-not"), on("mach-lookup", "m")),
        (on("sysctl-read", "kern.procargs2"), on("sysctl-read", "hw.ncpu")),
        (on("process-info-pidinfo", ""), with("process-info-pidinfo", "", "target same-sandbox")),
        (on("signal", ""), with("signal", "", "target same-sandbox")),
        (with("system-fcntl", "", "fcntl-command 80"), with("system-fcntl", "", "fcntl-command 3")),
        (
            with("file-ioctl", "/dev/tty", "ioctl-command TIOCSTI"),
            with("file-ioctl", "/dev/tty", "ioctl-command TIOCGETA"),
        ),
        (on("file-read-data", "/dev/ttys001"), with("file-read-data", "/dev/ttys001", "extension")),
        (on("file-read-data", "/dev/rdisk0"), on("file-read-data", "/dev/urandom")),
        (on("file-write-mode", "/dev/null"), on("file-write-data", "/dev/null")),
        (on("file-read-metadata", "/Users/u/.ssh/key"), on("file-read-metadata", "/Users/u/other")),
        (on("file-read-data", "/Users/u/other/.env"), on("file-read-data", "/Users/u/p/.env")),
        (on("file-write-unlink", "/Users/u/p"), on("file-write-unlink", "/Users/u/p/src")),
        (on("file-write-create", "/Users/u/p/.claude"), on("file-write-create", "/Users/u/p/.claude/notes")),
        (with("file-link", "/private/tmp/s", "vnode-type SOCKET"), on("file-link", "/private/tmp/s")),
        (
            on("network-outbound", "/private/tmp/tmux-501/default"),
            on("network-outbound", "/private/var/tmp/run/socket"),
        ),
    ];
    for (closed, open) in pairs {
        assert_eq!([allows(&profile, closed), allows(&profile, open)], [false, true], "{closed:?}");
    }
    for operation in ["appleevent-send", "file-mount", "file-unmount", "iokit-open", "lsopen", "nvram-get"] {
        assert!(!allows(&profile, on(operation, "")), "{operation}");
    }
}

#[test]
fn behind_the_proxy_there_is_no_other_way_out() {
    let to =
        |protocol, host, port| Action { address: Some(("remote", protocol, host, port)), ..on("network-outbound", "") };
    let ways = [
        to("tcp", "localhost", 50001),
        to("udp", "localhost", 50000),
        to("tcp", "a.test", 50000),
        on("network-outbound", "/private/var/run/mDNSResponder"),
        on("mach-lookup", "com.apple.dnssd.service"),
        on("mach-lookup", "com.apple.trustd.agent"),
    ];
    let (open, behind) = (profile_of(&[]), profile_of(&[("proxy-allow", "a.test")]));
    ways.iter().for_each(|&way| assert_eq!([allows(&open, way), allows(&behind, way)], [true, false], "{way:?}"));
    assert!(allows(&behind, to("tcp", "localhost", 50000)));
}

#[test]
fn a_path_reads_back_as_itself_or_is_refused() {
    let pieces = ["\"", "\\", "(", ")", "#\"", ";", ".*", "[", "$", " ", "é", "\") (subpath \"/", "\n", "\u{1b}", "a"];
    let (mut random, mut refused) = (fastrand::Rng::with_seed(9), 0);
    let rules_with =
        |path: &str| compile(&[("preset", "none".into()), ("mount", path.into())]).map(|plan| launched(&plan));
    let plain = rules_with("/o/x").unwrap().0.iter().flat_map(Datum::all).count();
    for _ in 0..500 {
        let name: String = (0..random.usize(1..6)).map(|_| random.choice(pieces).unwrap()).collect();
        let path = format!("/o/{name}{}x", if random.u8(..10) == 0 { "y".repeat(1025) } else { String::new() });
        match rules_with(&path) {
            Ok(profile) => {
                assert!(!path.contains(char::is_control) && path.len() < 1024, "{path:?}");
                assert_eq!(profile.0.iter().flat_map(Datum::all).count(), plain, "{path:?}");
                let can_write = |path: &str| allows(&profile, on("file-write-data", path));
                assert_eq!([can_write(&path), can_write(&format!("{path}2")), can_write("/o/x")], [true, false, false]);
            }
            Err(error) => {
                assert!(
                    error.contains("cannot name") && (path.contains(char::is_control) || path.len() > 1023),
                    "{error}"
                );
                refused += 1;
            }
        }
    }
    assert!((50..450).contains(&refused));
}

/// `PORTA_TEST_PROFILES` is a directory that holds `.sb` files, at any depth.
#[test]
#[ignore = "needs profiles that others wrote"]
fn the_grammar_reads_real_profiles_and_they_hold_every_name_that_we_emit() {
    let find = Command::new("find").arg(env::var("PORTA_TEST_PROFILES").unwrap()).args(["-name", "*.sb"]).output();
    let files = String::from_utf8(find.unwrap().stdout).unwrap();
    let names = |profile: Profile| {
        let symbols = profile.0.iter().flat_map(Datum::all).filter_map(Datum::symbol);
        Vec::from_iter(symbols.filter(|name| name.starts_with(char::is_lowercase)).map(str::to_owned))
    };
    let read =
        |file| Profile::parse(&fs::read_to_string(file).unwrap()).unwrap_or_else(|error| panic!("{file}: {error}"));
    let theirs: BTreeSet<_> = files.lines().map(read).flat_map(names).collect();
    let ours = [profile_of(&[("mount", ".")]), profile_of(&[("allow-net", "*:443"), ("allow-bind", "80")])];
    let ours: BTreeSet<_> = ours.into_iter().flat_map(names).collect();
    println!("{} profiles, {} names of ours", files.lines().count(), ours.len());
    // That one is a modifier, which only adds to the log.
    assert_eq!(ours.difference(&theirs).find(|name| *name != "message"), None);
}
