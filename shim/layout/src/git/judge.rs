//! Repositories that the run made are allowed, so they are judged by what they hold.

use std::path::{Path, PathBuf};

use porta_plan::{Policy, Rules};

use super::{Config, Repositories, Visit, change_stamp, config, index, main_of_worktree, pointed_to};
use crate::{Kind, Resolver};

impl Repositories {
    /// The parts of new repositories that would make git run code.
    pub fn judge_new<'a>(
        &self,
        roots: impl Iterator<Item = &'a Path>,
        policy: &Policy,
        rules: &Rules,
        resolver: &mut Resolver,
    ) -> Vec<PathBuf> {
        if policy.repository_names.is_empty() {
            return Vec::new();
        }
        let now = self.rediscover(roots, resolver);
        let mut live = Vec::new();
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
            // If the root cannot be listed, what it points to is still found.
            let _ = now.discover(root, resolver);
        }
        // The command can edit `.gitmodules`, and git needs no entry there to enter a gitlink.
        now.visit(self.expected.iter().cloned().map(Visit::Tree).collect(), resolver);
        let mut read = std::collections::BTreeSet::new();
        loop {
            let is_changed = |tree: &PathBuf, git_directory: &Path| {
                self.checkouts
                    .get(tree)
                    .is_none_or(|before| before.index_changed != change_stamp(&git_directory.join("index")))
            };
            let mut gitlinks = Vec::new();
            for (tree, checkout) in now.checkouts.iter().filter(|(tree, _)| read.insert((*tree).clone())) {
                if is_changed(tree, &checkout.git_directory) {
                    gitlinks
                        .extend(index::gitlinks(&checkout.git_directory, resolver).iter().map(|link| tree.join(link)));
                }
            }
            if gitlinks.is_empty() {
                return now;
            }
            now.visit(gitlinks.into_iter().map(Visit::Tree).collect(), resolver);
        }
    }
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
