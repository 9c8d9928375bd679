//! Repositories that the run made are allowed, so they are judged by what they hold.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use porta_plan::{Policy, Rules};

use super::{Config, Repositories, Visit, config, guards, main_of_worktree, pointed_to};
use crate::{Kind, Resolver};

impl Repositories {
    /// The parts of new repositories that would make git run code.
    pub fn judge_new<'a>(
        &self,
        roots: impl Iterator<Item = &'a Path>,
        policy: &Policy,
        rules: &Rules,
        home: &Path,
        resolver: &mut Resolver,
    ) -> Vec<PathBuf> {
        if policy.repository_names.is_empty() {
            return Vec::new();
        }
        let now = self.rediscover(roots, resolver);
        let mut live = if policy.repository_names.contains("hooks") {
            self.live_hooks_paths(&now, home, resolver)
        } else {
            Vec::new()
        };
        for directory in now.git_directories.difference(&self.git_directories) {
            let protects = |name| policy.repository_names.contains(name);
            let mut judge = |name, is_harmless: &dyn Fn(&Path, &mut Resolver) -> bool| {
                let path = directory.join(name);
                if resolver.kind(&path) != Kind::Absent && !is_harmless(&path, resolver) {
                    live.push(path);
                }
            };
            if protects("hooks") {
                judge("hooks", &has_only_samples);
            }
            for name in ["config", "config.worktree"].into_iter().filter(|_| protects("config")) {
                judge(name, &|file, resolver| is_inert(file, directory, policy, rules, resolver));
            }
            judge("commondir", &|_, resolver| {
                main_of_worktree(directory)
                    .is_some_and(|main| pointed_to(directory, "commondir", resolver).is_some_and(|to| to == main))
            });
        }
        // A pointer to nothing that can be judged here may still lead somewhere for git.
        let unjudged = now.checkouts.iter().filter(|(tree, checkout)| {
            checkout.by_pointer
                && !self.checkouts.contains_key(*tree)
                && !now.git_directories.contains(&checkout.git_directory)
        });
        live.extend(unjudged.map(|(tree, _)| tree.join(".git")));
        live
    }

    fn rediscover<'a>(&self, roots: impl Iterator<Item = &'a Path>, resolver: &mut Resolver) -> Self {
        let mut now = Self::default();
        for root in roots {
            // The command may have made it unlistable, to hide what it holds.
            if now.discover(root, resolver).is_err()
                && let Ok(before) = root.metadata().map(|found| found.permissions())
            {
                let _ = fs::set_permissions(root, Permissions::from_mode(before.mode() | 0o500));
                let _ = now.discover(root, resolver);
                let _ = fs::set_permissions(root, before);
            }
        }
        // The command can edit `.gitmodules` and the index.
        now.visit(self.expected.iter().cloned().map(Visit::Tree).collect(), resolver);
        now.follow_gitlinks(
            |tree, stamp| self.checkouts.get(tree).is_none_or(|before| before.index_changed != stamp),
            resolver,
        );
        now
    }

    /// A relative `core.hooksPath` names another directory in each new checkout. A copy of a guarded one is harmless.
    fn live_hooks_paths(&self, now: &Self, home: &Path, resolver: &mut Resolver) -> Vec<PathBuf> {
        let mut live = Vec::new();
        for (tree, checkout) in now.checkouts.iter().filter(|(tree, _)| !self.checkouts.contains_key(*tree)) {
            for path in
                guards::hooks_paths_of(&checkout.git_directory, home, resolver).iter().filter(|path| path.is_relative())
            {
                let hooks = resolver.resolve(&tree.join(path));
                let own = contents(&hooks.path, resolver);
                let is_copy =
                    own.is_some() && self.checkouts.keys().any(|known| contents(&known.join(path), resolver) == own);
                if hooks.kind.exists() && hooks.path != *tree && !is_copy && !has_only_samples(&hooks.path, resolver) {
                    live.push(if hooks.path.starts_with(tree) { hooks.path } else { tree.join(path) });
                }
            }
        }
        live
    }
}

/// `None` unless it is a directory of regular files alone.
fn contents(directory: &Path, resolver: &mut Resolver) -> Option<BTreeMap<OsString, Vec<u8>>> {
    const MAX_HOOK_BYTES: usize = 1 << 20;
    let directory = resolver.resolve(directory).path;
    let files = resolver.entries(&directory).ok()?.into_iter().map(|file| {
        Some((
            file.path.file_name()?.to_owned(),
            resolver.read(&file.path, MAX_HOOK_BYTES).ok()?.filter(|_| file.kind == Kind::File)?,
        ))
    });
    files.collect()
}

fn has_only_samples(hooks: &Path, resolver: &mut Resolver) -> bool {
    let is_sample = |path: &Path| path.extension().is_some_and(|extension| extension == "sample");
    resolver.kind(hooks) == Kind::Directory
        && resolver.entries(hooks).is_ok_and(|hooks| hooks.iter().all(|hook| is_sample(&hook.path)))
}

fn is_inert(file: &Path, git_directory: &Path, policy: &Policy, rules: &Rules, resolver: &mut Resolver) -> bool {
    let Ok(config) = Config::read(file, resolver) else { return false };
    let is_known = |key: &str| policy.inert_git_config.iter().any(|pattern| config::matches(pattern, key));
    resolver.kind(file) == Kind::File
        && !config.malformed
        && config.entries.iter().all(|(key, _)| is_known(key))
        // A checkout writes wherever this points.
        && config.values("core.worktree").all(|tree| rules.writes_host(&resolver.resolve(&git_directory.join(tree)).path))
}
