//! What no mount can stop: protected names that did not exist, and repositories that are new.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use porta_plan::{Effect, Rule, Rules};

use crate::resolver::parents;
use crate::{Kind, Layout, Resolver};

pub const HELD_SUFFIX: &str = ".porta-held";

/// Editors and git replace a file by removing it first. Gone for longer than this, it counts as absent.
const REPLACEMENT: Duration = Duration::from_millis(250);

/// The protected paths that the command has had the chance to create.
pub struct Suspects {
    paths: foldhash::HashSet<OsString>,
    gone_since: BTreeMap<PathBuf, Instant>,
}

impl Suspects {
    pub fn at_launch(layout: &Layout<'_>) -> Self {
        Self { paths: creatable(layout).map(OsString::from).collect(), gone_since: BTreeMap::new() }
    }

    /// For a run in which the broker refuses to create them. What appears is then the user's own.
    pub fn none() -> Self {
        Self { paths: Default::default(), gone_since: BTreeMap::new() }
    }

    /// For a kernel that refuses each name as the policy spells it. What is spelt so is then the user's own, but a
    /// filesystem that ignores case may have taken another spelling for the same name.
    pub fn forget_exact_spellings(&mut self) {
        let mut resolver = Resolver::default();
        let mut is_listed = |path: &Path| {
            let mut siblings = path.parent().and_then(|parent| resolver.entries(parent).ok()).into_iter().flatten();
            siblings.any(|sibling| sibling.path == path)
        };
        self.paths.retain(|path| {
            let mut existing = Path::new(path).ancestors().filter(|part| part.symlink_metadata().is_ok());
            existing.any(|part| part.parent().is_some_and(|parent| parent.read_dir().is_ok()) && !is_listed(part))
        });
    }

    /// Takes in what a refresh found.
    pub fn update(&mut self, layout: &Layout<'_>) {
        let mut before = std::mem::take(&mut self.gone_since);
        for path in creatable(layout).filter(|path| !self.paths.contains(path.as_os_str())) {
            self.gone_since.insert(path.to_owned(), before.remove(path).unwrap_or_else(Instant::now));
        }
        self.paths
            .extend(before.into_iter().filter(|(_, since)| since.elapsed() > REPLACEMENT).map(|(path, _)| path.into()));
    }

    /// What may not wait for the end: git follows a `commondir` the moment anything runs git.
    pub fn urgent(&self, layout: &Layout<'_>) -> Vec<PathBuf> {
        let planted = |path: &&Path| {
            path.ends_with("commondir")
                && !path.ancestors().nth(2).is_some_and(|above| above.ends_with("worktrees"))
                && layout.kind(path).exists()
        };
        self.paths.iter().map(Path::new).filter(planted).map(Path::to_owned).collect()
    }

    /// What must be held, now that the last process has gone. Parents come before children.
    pub fn found(&self, layout: &Layout<'_>) -> BTreeSet<PathBuf> {
        let mut resolver = Resolver::default();
        let roots = layout.rules.iter().filter(|rule| rule.effect == Effect::Repositories).map(|rule| &*rule.path);
        let mut found = BTreeSet::from_iter(layout.repositories.judge_new(
            roots,
            &layout.plan.policy,
            &layout.rules,
            &layout.launch.roots.home,
            &mut resolver,
        ));
        let suspects = self.paths.iter().map(Path::new).chain(self.gone_since.keys().map(PathBuf::as_path));
        found.extend(suspects.filter_map(|path| bringer(path, &mut resolver)));
        found.retain(|path| path.parent().is_some_and(|parent| layout.rules.in_writable_mount(parent)));
        found
    }
}

fn creatable<'a>(layout: &'a Layout<'_>) -> impl Iterator<Item = &'a Path> {
    let protected = layout.rules.iter().filter(|rule| rule.effect == Effect::Protect).map(|rule| &*rule.path);
    protected.filter(|path| {
        let nearest = || parents(path).find(|path| layout.kind(path).exists());
        !layout.kind(path).exists() && nearest().is_some_and(|nearest| layout.rules.writes_host(nearest))
    })
}

/// The entry that brings `path` into being: itself, or a symlink on the way, whose target is never touched.
fn bringer(path: &Path, resolver: &mut Resolver) -> Option<PathBuf> {
    let links = resolver.links.len();
    let found = resolver.resolve(path);
    match (resolver.links.get(links), found.kind) {
        (Some(link), _) => Some(link.clone()),
        (None, Kind::Absent) => None,
        (None, Kind::Blocked) => {
            let directory = path.ancestors().find(|path| resolver.seen(path).exists())?;
            let is_ours = |metadata| std::os::unix::fs::MetadataExt::uid(&metadata) == nix::unistd::geteuid().as_raw();
            directory.metadata().is_ok_and(is_ours).then(|| directory.to_owned())
        }
        (None, _) => Some(found.path),
    }
}

/// A path that is both closed and protected, such as `~/.npmrc` in a writable home, stays closed once it is held.
pub(crate) fn close_held_copies(rules: &mut Rules, resolver: &mut Resolver) {
    let mut copies = Vec::new();
    for (closed, protected) in rules.iter().zip(rules.iter().skip(1)) {
        if (protected.effect, closed.effect) == (Effect::Protect, Effect::Close) && protected.path == closed.path {
            let prefix = [closed.path.as_os_str().as_encoded_bytes(), HELD_SUFFIX.as_bytes()].concat();
            let siblings = closed.path.parent().and_then(|parent| resolver.entries(parent).ok()).unwrap_or_default();
            let held =
                siblings.into_iter().filter(|found| found.path.as_os_str().as_encoded_bytes().starts_with(&prefix));
            copies.extend(held.map(|found| Rule { path: found.path, ..closed.clone() }));
        }
    }
    if !copies.is_empty() {
        *rules = Rules::new(rules.iter().cloned().chain(copies).collect());
    }
}
