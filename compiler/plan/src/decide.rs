//! The one answer to "may the command do this?". The mounts are built from it, and `porta can` asks it.

use std::path::{Path, PathBuf};

use crate::{Effect, Endpoint, Fresh, Host, Network, Proxy, why_guarded};

/// A file rule whose path is absolute and, where it is asked about the real host, free of symlinks.
#[derive(Clone, Debug)]
pub struct Rule {
    pub path: PathBuf,
    pub effect: Effect,
    /// Which of the caller's rules this came from.
    pub source: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// To a Unix socket of the host.
    Connect,
}

#[derive(Debug)]
pub struct Verdict<'a> {
    pub allowed: bool,
    /// `None` when no rule speaks of the path, which refuses.
    pub rule: Option<&'a Rule>,
}

/// Sorted by the bytes of the path, so parents come before children and a subtree is one run.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Rules on one path stand in reverse, because they are asked from the end.
    rules: Vec<Rule>,
    /// For each rule, the last one before it whose path's bytes are a prefix of its own.
    prefixes: Vec<Option<usize>>,
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

fn closing<'a>(mut above: impl Iterator<Item = &'a Rule>) -> Option<&'a Rule> {
    above.find(|rule| matches!(rule.effect, Effect::Read | Effect::Close)).filter(|rule| rule.effect == Effect::Close)
}

impl Rules {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by(|a, b| (bytes(&a.path), b.effect).cmp(&(bytes(&b.path), a.effect)));
        rules.dedup_by(|a, b| a.effect == b.effect && bytes(&a.path) == bytes(&b.path));
        let mut prefixes: Vec<Option<usize>> = Vec::with_capacity(rules.len());
        for (index, rule) in rules.iter().enumerate() {
            let mut earlier = std::iter::successors(index.checked_sub(1), |&earlier| prefixes[earlier]);
            let prefix = earlier.find(|&earlier| bytes(&rule.path).starts_with(bytes(&rules[earlier].path)));
            prefixes.push(prefix);
        }
        Self { rules, prefixes }
    }

    pub fn decide(&self, access: Access, path: &Path) -> Verdict<'_> {
        let above = self.above(path);
        let nearest = |is_sought: &dyn Fn(&Rule) -> bool| above.clone().find(|rule| is_sought(rule));
        let rule = match access {
            Access::Connect => nearest(&|rule| rule.effect == Effect::Socket && rule.path == path),
            Access::Read => closing(above.clone()).or_else(|| {
                let rule =
                    nearest(&|rule| matches!(rule.effect, Effect::System | Effect::Unlisted) || self.grants(rule))?;
                let outer = || nearest(&|rule| self.grants(rule));
                Some((rule.effect == Effect::Unlisted).then(outer).flatten().unwrap_or(rule))
            }),
            Access::Write => closing(above.clone())
                .or_else(|| nearest(&|rule| rule.effect == Effect::Protect))
                .or_else(|| nearest(&|rule| self.is_view(rule))),
        };
        let allowed = rule.is_some_and(|rule| match rule.effect {
            Effect::Write | Effect::Device | Effect::Socket => true,
            Effect::Fresh(Fresh::Pts | Fresh::Shm | Fresh::Tmp) => true,
            Effect::ReadOnly | Effect::Read | Effect::System | Effect::Fresh(Fresh::Proc) => access == Access::Read,
            Effect::Fresh(Fresh::Dev) => access == Access::Read && rule.path == path,
            Effect::Unlisted | Effect::Repositories | Effect::Protect | Effect::Close | Effect::HideSockets => false,
        });
        Verdict { allowed, rule }
    }

    /// Whether a write to `path` is allowed, and lands on the host.
    pub fn writes_host(&self, path: &Path) -> bool {
        self.decide(Access::Write, path).rule.is_some_and(|rule| rule.effect == Effect::Write)
    }

    /// Whether the host's file at `path` can be read, and not a private one in its place.
    pub fn reads_host<'a>(&self, closed_names: impl Iterator<Item = &'a str>, path: &Path) -> bool {
        self.reaches_host(Access::Read, path) && self.closing_name(closed_names, path).is_none()
    }

    pub fn reaches_host(&self, access: Access, path: &Path) -> bool {
        let verdict = self.decide(access, path);
        verdict.allowed && !verdict.rule.is_some_and(|rule| matches!(rule.effect, Effect::Fresh(_)))
    }

    /// The rule that closes `path`, unless a nearer one lifts it.
    pub fn closing(&self, path: &Path) -> Option<&Rule> {
        closing(self.above(path))
    }

    /// The most specific mount that `path` lies in, before anything is protected or closed.
    pub fn view(&self, path: &Path) -> Option<&Rule> {
        self.above(path).find(|rule| self.is_view(rule))
    }

    /// The view that holds the directory entry of `path`.
    pub fn view_around(&self, path: &Path) -> Option<&Rule> {
        self.view(path.parent()?)
    }

    /// Whether `path` lies in a writable mount of the host, protected or not.
    pub fn in_writable_mount(&self, path: &Path) -> bool {
        self.view(path).is_some_and(|view| view.effect == Effect::Write)
    }

    /// Of `names`, the one that keeps `path` from being read: any but in a writable directory, or granted by name.
    pub fn closing_name<'a>(&self, mut names: impl Iterator<Item = &'a str>, path: &Path) -> Option<&'a str> {
        let last = bytes(path.file_name()?.as_ref());
        let name = names.find(|name| match name.strip_suffix('*') {
            Some(start) => last.get(..start.len()).is_some_and(|last| last.eq_ignore_ascii_case(start.as_bytes())),
            None => last.eq_ignore_ascii_case(name.as_bytes()),
        })?;
        let is_named = self.above(path).any(|rule| rule.path == path && self.grants(rule));
        (!is_named && !self.writes_host(path.parent()?)).then_some(name)
    }

    fn grants(&self, rule: &Rule) -> bool {
        rule.effect == Effect::Read || self.is_view(rule)
    }

    fn is_view(&self, rule: &Rule) -> bool {
        match rule.effect {
            Effect::Device | Effect::ReadOnly | Effect::Write | Effect::Fresh(_) | Effect::HideSockets => true,
            // What `--allow-read` brings back comes back read-only. Anywhere else it leaves writing as it was.
            Effect::Read => {
                self.above(&rule.path).any(|outer| outer.effect == Effect::Close)
                    || self.view_around(&rule.path).is_some_and(|outer| matches!(outer.effect, Effect::Fresh(_)))
            }
            _ => false,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter()
    }

    /// The rules strictly beneath `path`, parents first.
    pub fn beneath(&self, path: &Path) -> impl Iterator<Item = &Rule> {
        let prefix = path.join("");
        let start = self.rules.partition_point(|rule| bytes(&rule.path) <= bytes(&prefix));
        self.rules[start..].iter().take_while(move |rule| bytes(&rule.path).starts_with(bytes(&prefix)))
    }

    /// The rules on `path` and on its ancestors, nearest first. Each is a prefix of whatever sorts just before `path`.
    pub fn above<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Rule> + Clone {
        let path = bytes(path);
        let last = self.rules.partition_point(|rule| bytes(&rule.path) <= path).checked_sub(1);
        let prefixes = std::iter::successors(last, |&index| self.prefixes[index]).map(|index| &self.rules[index]);
        prefixes.filter(move |rule| match path.strip_prefix(bytes(&rule.path)) {
            Some(rest) => matches!(rest, [] | [b'/', ..]) || bytes(&rule.path) == b"/",
            None => false,
        })
    }
}

impl Network {
    /// Open beside any port rule, so that names resolve.
    pub const DNS_PORT: u16 = 53;

    pub fn proxy(&self) -> Option<&Proxy> {
        if let Self::Proxy(proxy) = self { Some(proxy) } else { None }
    }

    /// Whether the command may open a TCP connection to `to`, outside the sandbox.
    pub fn may_connect(&self, to: &Endpoint) -> bool {
        match self {
            Self::Open => true,
            Self::None => false,
            Self::Ports { connect, .. } => to.port == Self::DNS_PORT || connect.contains(&to.port),
            Self::Proxy(proxy) if to.host.is_localhost() && proxy.host_ports.contains(&to.port) => true,
            Self::Proxy(proxy) => {
                let is_guarded = to.host.is_localhost()
                    || matches!(to.host, Host::Address(address) if why_guarded(address, &[]).is_some());
                proxy.decide(to).is_ok() && (!is_guarded || proxy.resolved(to).is_some())
            }
        }
    }

    /// Whether the command may listen on this TCP port of the host.
    pub fn may_bind(&self, port: u16) -> bool {
        match self {
            Self::Open => true,
            Self::None => false,
            Self::Ports { bind, .. } => bind.contains(&port),
            Self::Proxy(proxy) => proxy.published.contains(&port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;

    /// "r", "rw" or "" for each path.
    fn rights<const N: usize>(rules: &[(Effect, &str)], paths: [&str; N]) -> [&'static str; N] {
        let rules = rules.iter().map(|&(effect, path)| Rule { path: path.into(), effect, source: None });
        let rules = Rules::new(rules.collect());
        paths.map(|path| match [Access::Read, Access::Write].map(|a| rules.decide(a, path.as_ref()).allowed) {
            [true, true] => "rw",
            [true, false] => "r",
            [false, true] => "w",
            [false, false] => "",
        })
    }

    #[test]
    fn the_most_specific_mount_wins() {
        let rules = [(Write, "/p"), (ReadOnly, "/p/a"), (Write, "/p/a/b")];
        assert_eq!(rights(&rules, ["/p/x", "/p/a/x", "/p/a/b/x", "/p/ab", "/q"]), ["rw", "r", "rw", "rw", ""]);
    }

    #[test]
    fn a_closed_path_beats_a_more_specific_mount() {
        let rules = [(System, "/"), (Close, "/h/k"), (Write, "/h/k/m")];
        assert_eq!(rights(&rules, ["/h/k/m/x", "/h/key"]), ["", "r"]);
    }

    #[test]
    fn allow_read_lifts_only_what_it_names_and_gives_no_write() {
        let rules = [(Write, "/h"), (Read, "/h"), (Close, "/h/k"), (Read, "/h/k/pub"), (Close, "/h/k/pub/no")];
        assert_eq!(rights(&rules, ["/h/x", "/h/k/x", "/h/k/pub/x", "/h/k/pub/no"]), ["rw", "", "r", ""]);
    }

    #[test]
    fn a_mount_on_a_lifted_path_is_writable() {
        assert_eq!(rights(&[(Close, "/k"), (Read, "/k"), (Write, "/k")], ["/k/x"]), ["rw"]);
    }

    #[test]
    fn a_protected_name_beats_a_more_specific_mount() {
        let rules = [(Write, "/p"), (Protect, "/p/n"), (Write, "/p/n/m")];
        assert_eq!(rights(&rules, ["/p/n/m/x", "/p/nn"]), ["r", "rw"]);
    }

    #[test]
    fn a_sibling_whose_name_starts_the_same_is_no_parent() {
        let rules = [(Write, "/p"), (Close, "/p-x"), (ReadOnly, "/p.y/z"), (Close, "/p/a")];
        assert_eq!(rights(&rules, ["/p/0", "/p/ab", "/p-x/a", "/p.y", "/pq"]), ["rw", "rw", "", "", ""]);
    }

    #[test]
    fn an_unlisted_home_gives_way_to_any_mount_and_to_what_is_listed_inside() {
        let rules = [(System, "/"), (Unlisted, "/h"), (Write, "/h/p"), (System, "/h/bin"), (Close, "/h/bin/key")];
        assert_eq!(rights(&rules, ["/x", "/h/x", "/h/p/x", "/h/bin/x", "/h/bin/key"]), ["r", "", "rw", "r", ""]);
        assert_eq!(rights(&[(ReadOnly, "/u"), (Unlisted, "/u/h")], ["/u/h/x"]), ["r"]);
    }

    #[test]
    fn only_named_devices_are_open() {
        let rules = [(System, "/"), (Fresh(crate::Fresh::Dev), "/dev"), (Device, "/dev/null")];
        assert_eq!(rights(&rules, ["/dev", "/dev/null", "/dev/sda"]), ["r", "rw", ""]);
    }
}
