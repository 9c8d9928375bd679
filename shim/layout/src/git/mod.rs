//! Finding the repositories of a mount by following git's own pointers, with no walk of the tree.

mod config;
mod guards;
mod index;
mod judge;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open};
use nix::sys::stat::{Mode, fstatat};
use porta_plan::Printable;

use crate::{Found, Kind, Resolver};
use config::Config;

const MAX_POINTER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Repositories {
    git_directories: BTreeSet<PathBuf>,
    /// By the top of the working tree.
    checkouts: BTreeMap<PathBuf, Checkout>,
    /// Where `.gitmodules`, an index or a git directory expects a checkout, whether or not there is one.
    expected: BTreeSet<PathBuf>,
}

/// A file's inode, and when it last changed.
type Stamp = (u64, i64, i64);

struct Checkout {
    git_directory: PathBuf,
    /// `.git` is a file or a symlink.
    by_pointer: bool,
    index_changed: Option<Stamp>,
}

enum Visit {
    Tree(PathBuf),
    GitDirectory(PathBuf),
    /// `modules`, or a directory in it: a submodule's name may hold slashes.
    Modules(PathBuf),
}

impl Repositories {
    /// Adds the repositories at `root` and one level down, with their worktrees and submodules.
    /// An error names what could not be read; everything else is still added.
    pub fn discover(&mut self, root: &Path, resolver: &mut Resolver) -> Result<(), String> {
        if resolver.resolve(root).kind != Kind::Directory {
            return Ok(());
        }
        let entries = resolver.entries(root).map_err(|error| format!("cannot list {}: {error}", Printable(root)));
        let children = entries.iter().flatten().filter(|entry| entry.kind == Kind::Directory).map(|entry| &*entry.path);
        // Nearly all hold neither, and this is the cheapest way to learn it.
        let top = open(root, OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty());
        let lacks = |child: &Path, name| {
            let path = Path::new(child.file_name().unwrap_or_default()).join(name);
            top.as_ref().is_ok_and(|top| fstatat(top, &path, AtFlags::AT_SYMLINK_NOFOLLOW).err() == Some(Errno::ENOENT))
        };
        let mut pending = Vec::new();
        for directory in children.filter(|child| !(lacks(child, "HEAD") && lacks(child, ".git"))).chain([root]) {
            if is_git_directory(directory, resolver) {
                pending.push(Visit::GitDirectory(directory.to_owned()));
            }
            pending.push(Visit::Tree(directory.to_owned()));
        }
        self.visit(pending, resolver);
        entries.map(drop)
    }

    /// Adds the repositories that are gitlinks of a checkout that `is_unread`. Git needs no `.gitmodules` to enter them.
    pub fn follow_gitlinks(&mut self, is_unread: impl Fn(&Path, Option<Stamp>) -> bool, resolver: &mut Resolver) {
        let mut read = BTreeSet::new();
        loop {
            let mut pending = Vec::new();
            let indexed = self
                .checkouts
                .iter()
                .filter(|(tree, checkout)| checkout.index_changed.is_some() && is_unread(tree, checkout.index_changed));
            let unread = indexed.filter(|(tree, _)| read.insert((*tree).clone()));
            let links: Vec<_> = unread
                .flat_map(|(tree, checkout)| {
                    index::gitlinks(&checkout.git_directory, resolver).into_iter().map(|link| tree.join(link))
                })
                .collect();
            links.into_iter().for_each(|tree| self.expect(tree, &mut pending));
            if pending.is_empty() {
                return;
            }
            self.visit(pending, resolver);
        }
    }

    /// What the host has removed is no longer guarded. Whatever takes its place is new, and is judged as such.
    pub fn forget_removed(&mut self, resolver: &mut Resolver) {
        self.git_directories.retain(|directory| resolver.resolve(directory).kind != Kind::Absent);
        self.checkouts.retain(|tree, checkout| {
            self.git_directories.contains(&checkout.git_directory)
                || resolver.resolve(&tree.join(".git")).kind != Kind::Absent
        });
    }

    fn visit(&mut self, mut pending: Vec<Visit>, resolver: &mut Resolver) {
        while let Some(visit) = pending.pop() {
            match visit {
                Visit::Tree(tree) => self.visit_tree(&tree, resolver, &mut pending),
                Visit::GitDirectory(directory) => self.visit_git_directory(&directory, resolver, &mut pending),
                Visit::Modules(directory) => {
                    if resolver.kind(&directory.join("HEAD")).exists() {
                        pending.push(Visit::GitDirectory(directory));
                    } else {
                        pending.extend(subdirectories(&directory, resolver).map(Visit::Modules));
                    }
                }
            }
        }
    }

    fn visit_tree(&mut self, tree: &Path, resolver: &mut Resolver, pending: &mut Vec<Visit>) {
        // Git enters no submodule through a symlink, so one on the way is nothing to protect.
        let links = resolver.links.len();
        let Found { path: tree, kind } = resolver.resolve(tree);
        resolver.links.truncate(links);
        if kind != Kind::Directory {
            return;
        }
        let dot_git = tree.join(".git");
        let kind = resolver.kind(&dot_git);
        if !kind.exists() || self.checkouts.contains_key(&tree) {
            return;
        }
        let target = match pointer(&dot_git, resolver) {
            Some(text) => tree.join(OsStr::from_bytes(text.strip_prefix(b"gitdir: ").unwrap_or(&text))),
            None => dot_git,
        };
        let git_directory = resolver.resolve(&target).path;
        pending.push(Visit::GitDirectory(git_directory.clone()));
        let modules = Config::read(&tree.join(".gitmodules"), resolver).unwrap_or_default();
        for path in modules.values("submodule.*.path") {
            self.expect(tree.join(path), pending);
        }
        let index_changed = change_stamp(&git_directory.join("index"));
        self.checkouts.insert(tree, Checkout { git_directory, by_pointer: kind != Kind::Directory, index_changed });
    }

    fn visit_git_directory(&mut self, directory: &Path, resolver: &mut Resolver, pending: &mut Vec<Visit>) {
        let found = resolver.resolve(directory);
        if found.kind != Kind::Directory || !self.git_directories.insert(found.path.clone()) {
            return;
        }
        let directory = found.path;
        pending.extend(pointed_to(&directory, "commondir", resolver).map(Visit::GitDirectory));
        if let Some(tree) = pointed_to(&directory, "gitdir", resolver).as_deref().and_then(Path::parent) {
            self.expect(tree.to_owned(), pending);
        }
        pending.extend(subdirectories(&directory.join("worktrees"), resolver).map(Visit::GitDirectory));
        pending.extend(subdirectories(&directory.join("modules"), resolver).map(Visit::Modules));
    }

    fn expect(&mut self, tree: PathBuf, pending: &mut Vec<Visit>) {
        if self.expected.insert(tree.clone()) {
            pending.push(Visit::Tree(tree));
        }
    }

    /// The git directory that a commit in `tree` writes, if `.git` is a pointer and the other end points back.
    /// The pointer alone proves nothing: an earlier run may have written it.
    pub fn proven_git_directory(&self, tree: &Path, resolver: &mut Resolver) -> Option<PathBuf> {
        let directory = &self.checkouts.get(tree).filter(|checkout| checkout.by_pointer)?.git_directory;
        let (shared, points_back) = match main_of_worktree(directory) {
            Some(main) => (main, pointed_to(directory, "gitdir", resolver)? == tree.join(".git")),
            None => {
                let config = Config::read(&directory.join("config"), resolver).ok()?;
                (&**directory, resolver.resolve(&directory.join(config.values("core.worktree").last()?)).path == tree)
            }
        };
        let is_complete = ["HEAD", "objects", "refs"].iter().all(|name| resolver.kind(&shared.join(name)).exists());
        (points_back && is_complete).then(|| shared.to_owned())
    }
}

/// For `X/worktrees/NAME`, `X`.
fn main_of_worktree(git_directory: &Path) -> Option<&Path> {
    git_directory.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()
}

/// Git takes any directory that looks like this for a repository, whatever its name.
fn is_git_directory(directory: &Path, resolver: &mut Resolver) -> bool {
    let mut has = |name| resolver.kind(&directory.join(name)).exists();
    has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
}

fn subdirectories(directory: &Path, resolver: &mut Resolver) -> impl Iterator<Item = PathBuf> + use<> {
    let found = resolver.resolve(directory);
    let entries =
        if found.kind == Kind::Directory { resolver.entries(&found.path).unwrap_or_default() } else { Vec::new() };
    entries.into_iter().filter(|entry| entry.kind == Kind::Directory).map(|entry| entry.path)
}

/// The one line of a file that holds a path, cut where git cuts it.
fn pointer(file: &Path, resolver: &mut Resolver) -> Option<Vec<u8>> {
    let mut text = resolver.read(file, MAX_POINTER_BYTES).ok()??;
    while text.pop_if(|byte| matches!(byte, b'\n' | b'\r')).is_some() {}
    text.truncate(text.iter().position(|&byte| byte == 0).unwrap_or(text.len()));
    Some(text)
}

fn pointed_to(directory: &Path, name: &str, resolver: &mut Resolver) -> Option<PathBuf> {
    let text = pointer(&directory.join(name), resolver)?;
    Some(resolver.resolve(&directory.join(OsStr::from_bytes(&text))).path)
}

fn change_stamp(file: &Path) -> Option<Stamp> {
    file.metadata().ok().map(|metadata| (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()))
}
