//! A policy lowered for macOS, and the part of its profile that depends on where paths lead at launch.
//!
//! Seatbelt's precedence is not plain last-match. So access is given by `allow` rules that carry their own exceptions,
//! and a `deny` comes only after them, with a filter, on an operation that is no wider. Any reading agrees on that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::sbpl::{self, Block, Filter, Rule, Unprintable};
use crate::{Access, Effect, EnvRule, FileRule, Gap, Platform, Policy, Rules};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Macos {
    pub files: Vec<FileRule>,
    /// All of them are accepted.
    pub gaps: BTreeSet<Gap>,
    /// Applied before the policy's own.
    pub env: Vec<EnvRule>,
    /// The rules that are the same at every launch.
    pub sbpl: String,
    /// The whole profile that `porta-proxy` applies to itself once it has its secrets.
    pub proxy: Option<String>,
}

/// What only a launch has.
#[derive(Default)]
pub struct OfRun<'a> {
    /// Its `TMPDIR`.
    pub directory: Option<&'a Path>,
    pub proxy_port: Option<u16>,
    /// A name of its own, by which its violations and its processes are found.
    pub mark: Option<&'a str>,
}

pub fn profile(macos: &Macos, policy: &Policy, rules: &Rules, run: &OfRun<'_>) -> Result<String, Unprintable> {
    let blocks = [reads(policy, rules), writes(rules), sockets(rules, run), of_run(run)];
    Ok(head(run.mark)? + &sbpl::print(&blocks, run.mark)? + &macos.sbpl)
}

pub fn head(mark: Option<&str>) -> Result<String, Unprintable> {
    let block =
        Block { comment: "Built in: whatever no rule allows is refused.", rules: vec![Rule::deny_all("default")] };
    Ok(format!("(version 1)\n{}", sbpl::print(&[block], mark)?))
}

fn reads(policy: &Policy, rules: &Rules) -> Block {
    let readable = |path: &Path| rules.decide(Access::Read, path).allowed;
    let names = || policy.closed_names_on(Platform::Macos);
    let by_name = || names().map(|name| Filter::FileName(name.into()));
    let mut filters: Vec<_> = regions(rules, readable).into_iter().map(|region| region.except(by_name())).collect();
    if names().next().is_some() {
        filters.extend(regions(rules, |path| rules.writes_host(path)));
        let named = rules.iter().map(|rule| &*rule.path).filter(|path| {
            let has_such_a_name = Rules::default().closing_name(names(), path).is_some();
            has_such_a_name && readable(path) && rules.closing_name(names(), path).is_none()
        });
        filters.extend(BTreeSet::from_iter(named).into_iter().map(literal));
    }
    // `realpath` looks at each directory on the way, closed or not.
    let granted = rules.iter().filter(|rule| readable(&rule.path) || rule.effect == Effect::Socket);
    let on_the_way: BTreeSet<_> = granted.flat_map(|rule| rule.path.ancestors()).collect();
    let on_the_way = on_the_way.into_iter().filter(|path| rules.closing(path).is_some());
    let visible = regions(rules, |path| rules.closing(path).is_none());
    Block {
        comment: "--read-policy, mounts and --allow-read, less closed paths and names.",
        rules: vec![
            Rule::allow("file-read* process-exec", filters),
            Rule::allow("file-read-metadata", visible.into_iter().chain(on_the_way.map(literal))),
        ],
    }
}

fn writes(rules: &Rules) -> Block {
    let writable = regions(rules, |path| rules.writes_host(path));
    let is_device = |path: &Path| rules.decide(Access::Write, path).rule.is_some_and(|by| by.effect == Effect::Device);
    // Seatbelt goes by paths, so a directory that leads to a rule may neither leave nor arrive.
    let ruled = rules.iter().filter(|rule| !matches!(rule.effect, Effect::System | Effect::Unlisted | Effect::Socket));
    let on_the_way: BTreeSet<_> = ruled.flat_map(|rule| rule.path.ancestors()).collect();
    let pinned = on_the_way.into_iter().filter(|path| rules.writes_host(path));
    Block {
        comment: "Mounts and devices, less protected and closed paths. What leads to those stays where it is.",
        rules: vec![
            Rule::allow("file-write*", writable.clone()),
            Rule::allow("file-write-data file-ioctl", regions(rules, is_device)),
            Rule::deny("file-write-create file-write-unlink", pinned.map(literal)),
            // A second name would open a file, and `(deny default)` leaves this operation alone.
            Rule::deny("file-link", [subpath("/".as_ref()).except(writable)]),
        ],
    }
}

fn sockets(rules: &Rules, run: &OfRun<'_>) -> Block {
    let named = rules.iter().filter(|rule| rule.effect == Effect::Socket).map(|rule| literal(&rule.path));
    let own = || run.directory.map(subpath);
    let at = |end, path| Filter::Around(end, vec![path]);
    Block {
        comment: "--allow-unix, and the sockets in the run's own TMPDIR, to which no other can be moved.",
        rules: vec![
            Rule::allow("network-outbound", named.chain(own()).map(|path| at("remote unix-socket", path))),
            Rule::allow("network-bind network-inbound", own().map(|path| at("local unix-socket", path))),
            Rule::deny("file-write-unlink file-link", [Filter::Fixed("vnode-type", "SOCKET").except(own())]),
        ],
    }
}

fn of_run(run: &OfRun<'_>) -> Block {
    let proxy = run.proxy_port.map(|port| Filter::text("remote tcp", format!("localhost:{port}")));
    Block {
        comment: "This run: its proxy, and a name that no other profile allows.",
        rules: vec![
            Rule::allow("network-outbound", proxy),
            Rule::allow("mach-lookup", run.mark.map(|mark| Filter::text("global-name", mark))),
        ],
    }
}

fn literal(path: &Path) -> Filter {
    Filter::text("literal", path)
}

fn subpath(path: &Path) -> Filter {
    Filter::text("subpath", path)
}

/// Filters that together match the paths of which `holds` is true. Its answer can change only where a rule is.
fn regions(rules: &Rules, holds: impl Fn(&Path) -> bool) -> Vec<Filter> {
    let holds_inside = |directory: &Path| holds(&directory.join("\0"));
    let (mut holes, mut alone) = (BTreeMap::<&Path, Vec<&Path>>::new(), Vec::new());
    for path in rules.iter().map(|rule| &*rule.path).chain(["/".as_ref()]).collect::<BTreeSet<_>>() {
        match (path.parent().is_some_and(holds_inside), holds_inside(path)) {
            (false, true) => _ = holes.insert(path, Vec::new()),
            (true, false) => {
                let top = path.ancestors().find(|top| holes.contains_key(top));
                top.into_iter().for_each(|top| holes.entry(top).or_default().push(path));
            }
            _ => {}
        }
        alone.extend((holds(path) && !holds_inside(path)).then(|| literal(path)));
    }
    holes.into_iter().map(|(top, holes)| subpath(top).except(holes.into_iter().map(subpath))).chain(alone).collect()
}
