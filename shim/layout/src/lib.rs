//! A plan held against the host: where its paths lead now, and what git keeps there.
//!
//! `porta-exec` mounts what this finds, and `porta can` answers from it, so the two cannot drift apart.
#![forbid(unsafe_code)]

mod git;
mod launch;
mod resolver;
mod suspects;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use porta_plan::{Effect, FileRule, Fresh, Gap, Lookup, Plan, Printable, Root, Rule, Rules};

use git::Repositories;
pub use launch::{BINARIES, Launch, VARIABLES, home, is_in_container};
pub use resolver::{Found, Kind, Resolver, parents, read_limited, read_text};
pub use suspects::{HELD_SUFFIX, Suspects};

pub struct Layout<'a> {
    pub plan: &'a Plan,
    pub launch: &'a Launch,
    /// Each rule's `source` is an index into the plan's file rules.
    pub rules: Rules,
    /// Writable, though the plan cannot name them: the git directory of a mounted worktree, a stand-in for /tmp.
    pub late_grants: Vec<PathBuf>,
    /// Settled at launch: nothing that the command does can move a grant.
    grants: Vec<Rule>,
    repositories: Repositories,
    resolver: Resolver,
}

impl<'a> Layout<'a> {
    pub fn new(plan: &'a Plan, launch: &'a Launch) -> Result<Self, String> {
        let mut resolver = Resolver::default();
        let mut grants = launch.grants.clone();
        for (index, rule) in plan.lowering.files().iter().enumerate().filter(|(_, rule)| !is_guard(rule.effect)) {
            let path = find_grant(rule, &launch.roots.bind(&rule.place), &mut resolver)?;
            grants.extend(path.map(|path| Rule { path, effect: rule.effect, source: Some(index) }));
        }
        for socket in &launch.sockets {
            let found = resolver.resolve(socket);
            if matches!(found.kind, Kind::Socket | Kind::Directory) {
                grants.push(Rule { path: found.path, effect: Effect::HideSockets, source: None });
            }
        }
        let allowed: Vec<_> =
            grants.iter().filter(|rule| rule.effect == Effect::Socket).map(|rule| rule.path.clone()).collect();
        grants.retain(|rule| rule.effect != Effect::HideSockets || !allowed.contains(&rule.path));

        let mut repositories = Repositories::default();
        let mut late_grants = Vec::new();
        let before = Rules::new(grants.clone());
        for root in before.iter().filter(|rule| rule.effect == Effect::Repositories) {
            repositories.discover(&root.path, &mut resolver)?;
            let outside = repositories.proven_git_directory(&root.path, &mut resolver);
            let unmounted =
                |path: &PathBuf| before.view(path).is_none_or(|view| matches!(view.effect, Effect::Fresh(_)));
            if let Some(path) = outside.filter(unmounted) {
                grants.push(Rule { path: path.clone(), effect: Effect::Write, source: root.source });
                late_grants.push(path);
            }
        }

        repositories.follow_gitlinks(|_, _| !plan.policy.repository_names.is_empty(), &mut resolver);

        let mut layout = Self { plan, launch, rules: before, late_grants, grants, repositories, resolver };
        layout.find_guards()?;
        layout.check()?;
        Ok(layout)
    }

    /// For a host on which no mount can give the run a /tmp. The host's is out of reach, and `directory` stands in.
    pub fn replace_private_tmp(&mut self, directory: &Path) -> Result<(), String> {
        let private = self.grants.iter_mut().filter(|rule| rule.effect == Effect::Fresh(Fresh::Tmp));
        private.for_each(|rule| rule.effect = Effect::Unlisted);
        let path = self.resolve(directory);
        self.grants.push(Rule { path: path.clone(), effect: Effect::Write, source: None });
        self.late_grants.push(path);
        self.find_guards()
    }

    /// Looks again for what is closed and protected.
    pub fn refresh(&mut self) -> Result<(), String> {
        self.resolver = Resolver::default();
        self.repositories.forget_removed(&mut self.resolver);
        self.find_guards()
    }

    fn find_guards(&mut self) -> Result<(), String> {
        let Self { plan, launch, resolver, .. } = self;
        let mut rules = self.grants.clone();
        let in_git = self.repositories.guarded_paths(&plan.policy.repository_names, &launch.roots.home, resolver);
        let mut guard =
            |path: &Path, effect, source| rules.push(Rule { path: resolver.resolve(path).path, effect, source });
        for (index, rule) in plan.lowering.files().iter().enumerate().filter(|(_, rule)| is_guard(rule.effect)) {
            guard(&launch.roots.bind(&rule.place), rule.effect, Some(index));
            for home in launch.other_homes.iter().filter(|_| rule.place.root == Root::Home) {
                guard(&rule.place.under(home), rule.effect, Some(index));
            }
        }
        let repositories = plan.lowering.files().iter().position(|rule| rule.effect == Effect::Repositories);
        in_git.paths.iter().for_each(|path| guard(path, Effect::Protect, repositories));
        launch.steering.iter().for_each(|path| guard(path, Effect::Protect, None));
        // Pointing a symlink elsewhere is as good as rewriting what it points to.
        let links =
            resolver.links.iter().map(|link| Rule { path: link.clone(), effect: Effect::Protect, source: None });
        rules.extend(links);
        self.rules = Rules::new(rules);
        suspects::close_held_copies(&mut self.rules, resolver);
        in_git.trouble.map_or(Ok(()), Err)
    }

    /// What the compiler could not see without following symlinks.
    fn check(&self) -> Result<(), String> {
        for rule in self.rules.iter() {
            if rule.effect.is_mount()
                && !self.late_grants.contains(&rule.path)
                && rule.source.is_some_and(|index| self.plan.lowering.files()[index].lookup == Lookup::Required)
                && let Some(closing) = self.rules.closing(&rule.path)
            {
                let (mount, closed) = (Printable(&rule.path), Printable(&closing.path));
                return Err(format!("the mount {mount} lies in {closed}, which is closed; --allow-read lifts that"));
            }
            if rule.effect == Effect::System
                && let Some(own) = self.rules.view(&rule.path)
                && matches!(own.effect, Effect::Fresh(fresh) if fresh != Fresh::Tmp || own.path == rule.path)
            {
                let (path, own) = (Printable(&rule.path), Printable(&own.path));
                return Err(format!("a preset opens {path}, but the run has a {own} of its own"));
            }
            if is_guard(rule.effect)
                && self.resolver.has_blocked
                && let Some(blocked) = rule.path.ancestors().find(|path| self.kind(path) == Kind::Blocked)
                && let Some(directory) = blocked.parent().filter(|directory| self.rules.writes_host(directory))
                && directory.metadata().is_ok_and(|metadata| metadata.uid() == nix::unistd::geteuid().as_raw())
            {
                // The command could make it searchable again, and find the path unguarded.
                let (guarded, directory) = (Printable(&rule.path), Printable(directory));
                return Err(format!("cannot look for {guarded}; make {directory} searchable with chmod u+x"));
            }
        }
        Ok(())
    }

    /// Where `path` leads on the host.
    pub fn resolve(&mut self, path: &Path) -> PathBuf {
        self.resolver.resolve(path).path
    }

    /// What the last look found at a rule's path.
    pub fn kind(&self, path: &Path) -> Kind {
        self.resolver.seen(path)
    }

    /// The rules that only a mount can enforce, as the gap that each opens and the first path that opens it.
    pub fn gaps_without_mounts(&self) -> BTreeMap<Gap, PathBuf> {
        let mut gaps = BTreeMap::new();
        let beneath_writable = |path: &Path| path.ancestors().skip(1).any(|outer| self.rules.in_writable_mount(outer));
        for rule in self.rules.iter() {
            let gap =
                match rule.effect {
                    Effect::Protect if self.rules.in_writable_mount(&rule.path) => Gap::ProtectedNames,
                    Effect::ReadOnly if beneath_writable(&rule.path) => Gap::ReadOnlyMounts,
                    Effect::Close if beneath_writable(&rule.path) || self.rules.in_writable_mount(&rule.path) => {
                        Gap::ClosedPaths
                    }
                    Effect::Write
                        if self.rules.closing(&rule.path).is_none() && !self.rules.writes_host(&rule.path) =>
                    {
                        if self.rules.in_writable_mount(&rule.path) { Gap::ProtectedNames } else { continue }
                    }
                    _ => continue,
                };
            gaps.entry(gap).or_insert_with(|| rule.path.clone());
        }
        gaps
    }
}

fn is_guard(effect: Effect) -> bool {
    matches!(effect, Effect::Protect | Effect::Close | Effect::Unlisted)
}

/// Where a grant lies, or `None` if there is nothing to grant.
fn find_grant(rule: &FileRule, path: &Path, resolver: &mut Resolver) -> Result<Option<PathBuf>, String> {
    if matches!(rule.effect, Effect::Fresh(fresh) if fresh != Fresh::Tmp) {
        return Ok(Some(path.to_owned()));
    }
    let links = resolver.links.len();
    let found = match (rule.lookup, path.parent().zip(path.file_name())) {
        (Lookup::Link, Some((parent, name))) => {
            let path = resolver.resolve(parent).path.join(name);
            Found { kind: resolver.kind(&path), path }
        }
        _ => resolver.resolve(path),
    };
    let shown = Printable(path);
    if rule.lookup != Lookup::Follow
        && let Some(link) = resolver.links.get(links)
    {
        let link = Printable(link);
        return Err(format!("{shown} is granted, but {link} has become a symlink; if that is meant, compile again"));
    }
    match (rule.effect, rule.lookup, found.kind) {
        (_, Lookup::Required, Kind::Absent) => Err(format!("{shown} is granted, but does not exist")),
        (_, Lookup::Required, Kind::Blocked) => Err(format!("{shown} is granted, but cannot be reached")),
        (Effect::Socket, _, Kind::Socket) | (_, Lookup::Link, Kind::Link) => Ok(Some(found.path)),
        (Effect::Socket, Lookup::Required, _) => Err(format!("{shown} is granted as a socket, but is not one")),
        (Effect::Socket, ..) | (_, Lookup::Link, _) => Ok(None),
        // An absent --allow-read still lifts what it names, should that appear.
        (Effect::Read | Effect::Fresh(_), ..) | (_, Lookup::Made, _) => Ok(Some(found.path)),
        (.., kind) => Ok(kind.exists().then_some(found.path)),
    }
}
