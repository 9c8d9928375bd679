//! Covers on closed paths, read-only copies on protected ones, and pins on the directories that lead to them.
//!
//! Each step first looks whether it is in place, so the same code serves the launch and every refresh.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::ptr;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::fstat;
use nix::sys::statfs::fstatfs;
use nix::sys::statvfs::FsFlags;
use porta_layout::{Kind, Layout};
use porta_plan::{Access, Effect, Printable, Rule};

use super::{Mounts, READ_ONLY, Scratch, View, WRITABLE, link_to, open_exact, sys};
use crate::Context;

impl Mounts {
    pub fn guard(&mut self, layout: &Layout<'_>) -> Result<(), String> {
        let rules = &layout.rules;
        let mut pins = BTreeSet::new();
        for rule in rules.iter() {
            let path = &*rule.path;
            let is_this = |found: Option<&Rule>| found.is_some_and(|found| ptr::eq(found, rule));
            let is_in_closed = || path.parent().is_some_and(|parent| rules.closing(parent).is_some());
            let is_in_writable = || path.parent().is_some_and(|parent| rules.writes_host(parent));
            let guarded = match rule.effect {
                Effect::Protect | Effect::Close if !layout.kind(path).exists() => continue,
                Effect::Close if is_this(rules.closing(path)) && !is_in_closed() => self.cover(path, layout),
                Effect::HideSockets if self.late.is_none() && is_this(rules.view(path)) && !is_in_closed() => {
                    self.cover(path, layout)
                }
                Effect::Protect if is_in_writable() && rules.closing(path).is_none() => self.protect(path),
                Effect::ReadOnly | Effect::Read if !is_this(rules.view(path)) => continue,
                Effect::ReadOnly | Effect::Read if is_in_writable() || is_in_closed() => self.protect(path),
                Effect::Write | Effect::Protect => Ok(()),
                _ => continue,
            };
            self.settle(guarded, path)?;
            let can_move =
                |path: &&Path| rules.writes_host(path) && path.parent().is_some_and(|parent| rules.writes_host(parent));
            pins.extend(path.ancestors().filter(|_| rule.effect != Effect::HideSockets).filter(can_move));
        }
        for path in pins {
            let pinned = self.pin(path);
            self.settle(pinned, path)?;
        }
        Ok(())
    }

    /// A path that changed since it was looked at is the next refresh's business.
    fn settle(&self, result: nix::Result<()>, path: &Path) -> Result<(), String> {
        match result {
            Err(Errno::ENOENT) => Ok(()),
            Err(Errno::ELOOP | Errno::ENOTDIR) if self.late.is_some() => Ok(()),
            result => result.context(|| format!("cannot guard {}", Printable(path))),
        }
    }

    fn protect(&mut self, path: &Path) -> nix::Result<()> {
        let target = open_exact(AT_FDCWD, path)?;
        if fstatfs(&target)?.flags().contains(FsFlags::ST_RDONLY) {
            return Ok(());
        }
        self.attach(View::of(&target, READ_ONLY)?.tree, &target, path, false)
    }

    fn cover(&mut self, path: &Path, layout: &Layout<'_>) -> nix::Result<()> {
        let rules = &layout.rules;
        // Before the command starts it cannot swap a path, so one call by name does the work of seven.
        if self.late.is_none()
            && matches!(layout.kind(path), Kind::Directory | Kind::File)
            && rules.beneath(path).next().is_none()
        {
            let cover = Scratch::cover(layout.kind(path) == Kind::Directory);
            return mount(Some(cover), path, None::<&str>, MsFlags::MS_BIND, None::<&str>);
        }
        let target = open_exact(AT_FDCWD, path)?;
        let stat = fstat(&target)?;
        if stat.st_dev == self.scratch.device {
            return Ok(());
        }
        let (mut kept, mut kept_paths) = (Vec::new(), BTreeSet::new());
        for inner in rules.beneath(path) {
            let is_open = match inner.effect {
                Effect::Socket => true,
                Effect::Read | Effect::ReadOnly | Effect::Write => rules.decide(Access::Read, &inner.path).allowed,
                _ => false,
            };
            if is_open
                && !inner.path.ancestors().any(|outer| kept_paths.contains(outer))
                && let Ok(source) = open_exact(AT_FDCWD, &inner.path)
            {
                kept_paths.insert(&*inner.path);
                kept.push((&*inner.path, View::of(&source, WRITABLE)?));
            }
        }
        let cover = match kept.is_empty() {
            true => sys::clone_tree(AT_FDCWD, Scratch::cover(stat.st_mode & libc::S_IFMT == libc::S_IFDIR))?,
            false => self.scratch.cover_around(path, &kept)?,
        };
        self.attach(cover, &target, path, false)?;
        kept.into_iter().try_for_each(|(inner, view)| sys::attach(view.tree, open_exact(AT_FDCWD, inner)?, ""))
    }

    /// The kernel will not rename or remove a directory that is a mount point anywhere in the namespace. So the pin
    /// goes in the hidden tree, where it makes no boundary for `rename` and `link` to fail on.
    fn pin(&mut self, path: &Path) -> nix::Result<()> {
        let hidden =
            path.ancestors().skip(1).find_map(|outer| Some((self.beneath.get(outer)?, path.strip_prefix(outer).ok()?)));
        let (mount, inner) = hidden.ok_or(Errno::EINVAL)?;
        let target = open_exact(mount, inner)?;
        if sys::is_mount_root(&target)? {
            return Ok(());
        }
        self.attach(sys::clone_tree(&target, "")?, &target, path, true)
    }

    fn attach(&mut self, tree: OwnedFd, target: &OwnedFd, path: &Path, is_pin: bool) -> nix::Result<()> {
        sys::attach(&tree, target, "")?;
        self.late.as_mut().map(|late| late.insert((path.to_owned(), is_pin), tree));
        Ok(())
    }

    /// Takes away what was mounted after the launch, because a mount point cannot be renamed.
    pub fn lift_late(&mut self) {
        for tree in self.late.take().unwrap_or_default().into_values().rev() {
            // Those that fell off are gone already.
            let _ = umount2(&link_to(&tree), MntFlags::MNT_DETACH);
        }
    }
}
