use std::io;
use std::path::Path;

use porta_plan::{Access, Root};

use super::files::{Placed, listed};
use super::*;
use crate::source::{KEYS, read_flag};
use crate::{Host, Located, Problems, Request, Target};

/// Everything exists, and nothing is a symlink.
struct Plain;

impl Host for Plain {
    fn home(&self) -> &Path {
        Path::new("/home/u")
    }

    fn read(&self, _: &Path, _: usize) -> io::Result<String> {
        Ok(String::new())
    }

    fn locate(&self, path: &Path) -> Located {
        Located { path: path.components().collect(), exists: true, is_stream: false, links: Vec::new() }
    }
}

type Flags = Vec<(&'static str, String)>;

fn compile(flags: &[(&str, String)]) -> Option<Compiled> {
    let (project, mut entries, mut problems) = (Path::new("/home/u/p"), Vec::new(), Problems::default());
    for (flag, value) in [("preset", "none".to_owned())].iter().chain(flags) {
        read_flag(KEYS.iter().find(|key| key.flag == Some(flag)).unwrap(), value, project, &mut entries, &mut problems);
    }
    let request = Request { project, target: Target::PORTABLE, grants_must_exist: false };
    crate::compile(entries, problems, &Plain, request).ok()
}

const PATHS: [&str; 10] = [".", "a", "a/b", "a/b/c", "ab", "~", "~/k", "~/k/pub", "/tmp/t", "/opt/x y"];
const HOSTS: [&str; 8] = ["*", "a.test", "*.a.test", "b.a.test", "*.b.a.test", "any.a.test", "c.test", "10.0.0.1"];
const PORTS: [u16; 4] = [22, 80, 443, 8080];

fn rule(random: &mut fastrand::Rng, mode: u8) -> (&'static str, String) {
    let (path, port) = (random.choice(PATHS).unwrap(), random.choice(PORTS).unwrap());
    let host =
        format!("{}{}", random.choice(HOSTS).unwrap(), if random.bool() { format!(":{port}") } else { String::new() });
    match (random.u8(..17), mode) {
        (0..3, _) => ("mount", path.into()),
        (3, _) => ("mount", format!("{path}:ro")),
        (4 | 5, _) => ("deny-read", path.into()),
        (6, _) => ("allow-read", path.into()),
        (7, _) => ("protect", random.choice(["a", "b", "k", "~/k", "a/b"]).unwrap().into()),
        (8, _) => ("allow-unix", path.into()),
        (9, _) => random
            .choice([
                ("read-policy", "strict"),
                ("read-policy", "home-closed"),
                ("private-tmp", ""),
                ("timeout", "9"),
                ("env", "A=\"\n"),
            ])
            .map(|(flag, value)| (flag, value.into()))
            .unwrap(),
        (_, 0) => ("env-pass", "B".into()),
        (10, 1) => ("allow-bind", port.to_string()),
        (_, 1) => ("allow-net", format!("*:{port}")),
        (10, _) => ("allow-net", format!("localhost:{port}")),
        (11, _) => ("publish", port.to_string()),
        (12, _) => ("credential", format!("K={host}/v1")),
        (13, _) => ("proxy-deny", host),
        _ => ("proxy-allow", host),
    }
}

fn flags(random: &mut fastrand::Rng) -> Flags {
    let mode = random.u8(..4);
    (0..random.usize(..9)).map(|_| rule(random, mode)).collect()
}

/// Mostly a small edit of `old`, since those are the pairs in which nothing is gained.
fn edited(old: &Flags, random: &mut fastrand::Rng) -> Flags {
    let mut new = old.clone();
    match random.u8(..8) {
        0 => return flags(random),
        1..4 => new.retain(|_| random.u8(..4) != 0),
        _ => new.extend((0..random.usize(1..3)).map(|_| {
            let mode = random.u8(..4);
            rule(random, mode)
        })),
    }
    random.shuffle(&mut new);
    new
}

fn is_true(example: &Example, old: &Policy, new: &Policy) -> bool {
    let allows = |policy: &Policy| match example {
        Example::Connect(to) => policy.network.may_connect(to),
        Example::File { access, place, roots, platform } => {
            Placed::new(policy, *platform, &listed(policy, *platform), roots).allows(*access, &roots.bind(place))
        }
    };
    allows(new) && !allows(old)
}

fn assert_nothing_is_gained(old: &Policy, new: &Policy, roots: &Roots, case: &str) {
    let lists = [listed(old, Platform::Linux), listed(new, Platform::Linux)];
    let (before, after) =
        (Placed::new(old, Platform::Linux, &lists[0], roots), Placed::new(new, Platform::Linux, &lists[1], roots));
    for path in PATHS
        .iter()
        .chain(&["/", "/etc/passwd", "/tmp"])
        .flat_map(|path| ["", "/a", "/b", "/k", "/other"].map(|last| format!("{path}{last}")))
    {
        let place = path.strip_prefix('~').map_or_else(
            || Place::new(if path.starts_with('/') { Root::Absolute } else { Root::Project }, &path),
            |rest| Place::new(Root::Home, rest),
        );
        let path: std::path::PathBuf = roots.bind(&place).components().collect();
        for access in [Access::Read, Access::Write, Access::Connect] {
            assert!(before.allows(access, &path) || !after.allows(access, &path), "{access:?} {path:?} in {case}");
        }
    }
    for host in [
        "a.test",
        "b.a.test",
        "x.b.a.test",
        "z.a.test",
        "any.a.test",
        "c.test",
        "d.test",
        "10.0.0.1",
        "10.0.0.2",
        "localhost",
        "169.254.9.9",
    ] {
        for port in PORTS.into_iter().chain([53, 9]) {
            let to = Endpoint::parse(host, Some(port)).unwrap();
            assert!(old.network.may_connect(&to) || !new.network.may_connect(&to), "{to} in {case}");
            assert!(old.network.may_bind(port) || !new.network.may_bind(port), "bind {port} in {case}");
        }
    }
}

#[test]
fn no_gain_means_that_nothing_is_gained_and_each_example_is_true() {
    let mut random = fastrand::Rng::with_seed(8);
    let (mut pairs, mut without_gain, mut examples) = (0, 0, 0);
    while pairs < 10_000 {
        let old_flags = flags(&mut random);
        let new_flags = edited(&old_flags, &mut random);
        let (Some(old), Some(new)) = (compile(&old_flags), compile(&new_flags)) else { continue };
        let (roots, old, new, case) = (&new.roots, &old.policy, &new.policy, format!("{old_flags:?} -> {new_flags:?}"));
        let changes = gains(&[old], new, roots);
        if changes.is_empty() && old != new {
            assert_nothing_is_gained(old, new, roots, &case);
            without_gain += 1;
        }
        for example in changes.iter().filter_map(|change| change.example.as_ref()) {
            assert!(is_true(example, old, new), "{example:?} in {case}");
            examples += 1;
        }
        pairs += 1;
    }
    assert!(without_gain > 1000 && examples > 3000, "{without_gain} {examples}");
}

#[test]
fn the_text_of_a_plan_reads_back_as_its_policy() {
    let mut random = fastrand::Rng::with_seed(9);
    for compiled in (0..300).filter_map(|_| compile(&flags(&mut random))) {
        let side = text::parse::side("porta.plan", &text::plan(&compiled.plan())).unwrap();
        assert_eq!(side.policy, compiled.policy);
        assert_eq!(side.refused_calls(), Side::of_plan(compiled.plan()).refused_calls());
        assert_eq!(side.refused_calls(), Side::of_compiled(compiled).refused_calls());
    }
}
