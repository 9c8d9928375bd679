//! The paths through which a repository makes git run code.

use std::collections::BTreeSet;
use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use porta_plan::Printable;

use super::{Config, Repositories, main_of_worktree};
use crate::{Kind, Resolver};

#[derive(Default)]
pub struct Guarded {
    pub paths: Vec<PathBuf>,
    /// A config file that could not be read, and so may name more.
    pub trouble: Option<String>,
}

struct Finder<'a> {
    home: &'a Path,
    protects_config: bool,
    resolver: &'a mut Resolver,
    guarded: Guarded,
}

impl Repositories {
    pub fn guarded_paths(&self, names: &BTreeSet<String>, home: &Path, resolver: &mut Resolver) -> Guarded {
        let (protects_hooks, protects_config) = (names.contains("hooks"), names.contains("config"));
        let mut finder = Finder { home, protects_config, resolver, guarded: Guarded::default() };
        if names.is_empty() || (self.git_directories.is_empty() && self.checkouts.is_empty()) {
            return finder.guarded;
        }
        let global = finder.global_hooks_paths();

        let mut trees: Vec<_> = self.checkouts.iter().map(|(tree, checkout)| (&checkout.git_directory, tree)).collect();
        trees.sort();
        for directory in &self.git_directories {
            let main = main_of_worktree(directory).filter(|main| self.git_directories.contains(*main));
            // Whichever names are protected, these would move them.
            let pointers = ["commondir"].into_iter().chain(main.map(|_| "gitdir"));
            finder
                .guarded
                .paths
                .extend(names.iter().map(String::as_str).chain(pointers).map(|name| directory.join(name)));

            let local = finder.local_hooks_paths(directory);
            if !protects_hooks {
                continue;
            }
            finder.hooks(&directory.join("hooks"));
            // A relative hooksPath starts at the top of the working tree, or in the git directory of a bare repository.
            let own =
                trees[trees.partition_point(|(of, _)| *of < directory)..].iter().take_while(|(of, _)| *of == directory);
            let tops: Vec<_> = own.map(|(_, tree)| *tree).collect();
            for top in if tops.is_empty() { vec![directory] } else { tops } {
                global.iter().chain(&local).for_each(|path| finder.hooks(&top.join(path)));
            }
        }
        let pointers = self.checkouts.iter().filter(|(_, checkout)| checkout.by_pointer);
        finder.guarded.paths.extend(pointers.map(|(tree, _)| tree.join(".git")));
        finder.guarded
    }
}

pub fn hooks_paths_of(git_directory: &Path, home: &Path, resolver: &mut Resolver) -> Vec<PathBuf> {
    let mut finder = Finder { home, protects_config: false, resolver, guarded: Guarded::default() };
    [finder.global_hooks_paths(), finder.local_hooks_paths(git_directory)].concat()
}

impl Finder<'_> {
    fn global_hooks_paths(&mut self) -> Vec<PathBuf> {
        let xdg = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let xdg = xdg.unwrap_or_else(|| self.home.join(".config"));
        self.hooks_paths(vec!["/etc/gitconfig".into(), xdg.join("git/config"), self.home.join(".gitconfig")])
    }

    fn local_hooks_paths(&mut self, directory: &Path) -> Vec<PathBuf> {
        let common = super::pointed_to(directory, "commondir", self.resolver).unwrap_or_else(|| directory.to_owned());
        self.hooks_paths(vec![common.join("config"), directory.join("config.worktree")])
    }

    /// Guards these config files and all that they include, under any condition. Returns each `core.hooksPath` in them.
    fn hooks_paths(&mut self, mut files: Vec<PathBuf>) -> Vec<PathBuf> {
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        while let Some(file) = files.pop() {
            if !seen.insert(self.resolver.resolve(&file).path) {
                continue;
            }
            let config = Config::read(&file, self.resolver).unwrap_or_else(|error| {
                // What we may not read, git may not either.
                if error.kind() != ErrorKind::PermissionDenied {
                    self.guarded.trouble = Some(format!("cannot read the git config {}: {error}", Printable(&file)));
                }
                Config::default()
            });
            let expand =
                |path: &Path| path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.home.join(rest));
            let named = |path: &&Path| !path.as_os_str().is_empty();
            let includes = config.values("include.path").chain(config.values("includeif.*.path")).filter(named);
            files.extend(includes.map(|path| file.with_file_name("").join(expand(path))));
            found.extend(config.values("core.hookspath").filter(named).map(expand));
            if self.protects_config {
                self.guarded.paths.push(file);
            }
        }
        found
    }

    /// Guards a directory of hooks, and the scripts elsewhere that its symlinks name.
    fn hooks(&mut self, directory: &Path) {
        let found = self.resolver.resolve(directory);
        if found.kind == Kind::Directory {
            let entries = self.resolver.entries(&found.path).unwrap_or_default();
            self.guarded.paths.extend(entries.into_iter().filter(|hook| hook.kind == Kind::Link).map(|hook| hook.path));
        }
        self.guarded.paths.push(found.path);
    }
}
