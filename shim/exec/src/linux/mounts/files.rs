//! Files that exist for one run: the proxy's certificates, and a resolv.conf that names its resolver.

use std::fs;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::fstat;
use porta_layout::Resolver;

use super::{Mounts, READ_ONLY, View, open_exact, sys};
use crate::Context;
use crate::helper::NAME_SERVER;

pub const PUBLISHED: &str = "/dev/.porta";

impl Mounts {
    /// Returns where the command finds the file, read-only.
    pub fn publish(&self, name: &str, text: &str) -> Result<PathBuf, String> {
        let path = Path::new(PUBLISHED).join(name);
        let written = fs::create_dir_all(PUBLISHED).and_then(|()| fs::write(&path, text)).and_then(|()| {
            let file = open_exact(AT_FDCWD, &path)?;
            Ok(sys::attach(View::of(&file, READ_ONLY)?.tree, &file, "")?)
        });
        written.context(|| format!("cannot write {}", path.display())).map(|()| path)
    }

    pub fn use_stub_resolver(&mut self) -> Result<(), String> {
        let target = Resolver::default().resolve("/etc/resolv.conf".as_ref()).path;
        self.resolver = Some((self.publish("resolv.conf", &format!("nameserver {NAME_SERVER}\n"))?, target));
        self.keep_stub_resolver().context(|| "cannot replace /etc/resolv.conf")
    }

    /// Puts it back if the host has replaced its own.
    pub fn keep_stub_resolver(&self) -> nix::Result<()> {
        let Some((ours, target)) = &self.resolver else { return Ok(()) };
        match open_exact(AT_FDCWD, target) {
            Ok(target) if fstat(&target)?.st_dev != self.scratch.device => {
                sys::attach(sys::clone_tree(AT_FDCWD, ours)?, target, "")
            }
            Ok(_) | Err(Errno::ENOENT) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}
