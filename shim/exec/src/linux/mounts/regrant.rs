//! A Landlock rule on a file follows its inode. So under `strict`, a granted `~/.gitconfig` or `/etc/resolv.conf` that
//! the host replaces would stop being readable. The new file is then shown in /dev, which is readable as a whole, and
//! its old name becomes a symlink to it, in this namespace only.

use std::path::Path;

use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::fstat;
use porta_layout::Layout;
use porta_plan::{Access, Effect, Place};

use super::{Mounts, READ_ONLY, View, open_exact, sys};

/// Each file lies beneath it at its own path.
pub const REGRANTED: &str = "/dev/.granted";

impl Mounts {
    pub fn regrant_replaced_files(&self, layout: &Layout<'_>) {
        let is_readable = |path: &Path| layout.rules.decide(Access::Read, path).allowed;
        for rule in
            layout.rules.iter().filter(|rule| matches!(rule.effect, Effect::Read | Effect::ReadOnly | Effect::System))
        {
            if let Some(source) =
                rule.source.filter(|_| is_readable(&rule.path) && !rule.path.parent().is_some_and(is_readable))
            {
                // If this fails the file stays unreadable, which is safe.
                let _ = self.regrant(&rule.path, &source.to_string());
            }
        }
    }

    fn regrant(&self, path: &Path, name: &str) -> nix::Result<()> {
        let file = open_exact(AT_FDCWD, path)?;
        let stat = fstat(&file)?;
        if stat.st_mode & libc::S_IFMT != libc::S_IFREG
            || (stat.st_ctime, stat.st_ctime_nsec) < self.scratch.made
            || sys::is_mount_root(&file)?
        {
            return Ok(());
        }
        let shown = Place::absolute(path).under(REGRANTED.as_ref());
        let _ = umount2(&shown, MntFlags::MNT_DETACH);
        View::of(&file, READ_ONLY)?.attach_in_fresh(&shown)?;
        sys::attach(self.scratch.link(name, &shown)?, file, "")
    }
}
