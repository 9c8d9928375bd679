//! A directory for one run: its `TMPDIR`, and the files that the proxy gives it. No other run may write there.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use porta_plan::{Effect, Rule};

use crate::Context;
use crate::helper::TrustFile;

/// Short, because a socket's path has only 104 bytes.
const PARENT: &str = "/private/var/tmp";

pub struct Scratch {
    top: PathBuf,
    /// Random, and the directory's name too.
    pub mark: String,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let mut random = [0; 8];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let mark = format!("porta-{:016x}", u64::from_ne_bytes(random));
        let top = PathBuf::from(PARENT).join(&mark);
        DirBuilder::new().mode(0o700).create(&top)?;
        let scratch = Self { top, mark };
        fs::create_dir(scratch.tmp()).map(|()| scratch)
    }

    pub fn tmp(&self) -> PathBuf {
        self.top.join("tmp")
    }

    /// With the caller's terminal, which programs open again by its name.
    pub fn grants(&self) -> impl Iterator<Item = Rule> {
        let terminals = crate::sys::stdio().into_iter().flat_map(nix::unistd::ttyname);
        let own = [(self.top.clone(), Effect::ReadOnly), (self.tmp(), Effect::Write)];
        let all = own.into_iter().chain(terminals.map(|path| (path, Effect::Device)));
        all.map(|(path, effect)| Rule { path, effect, source: None })
    }

    pub fn publish(&self, file: &TrustFile) -> Result<PathBuf, String> {
        let path = self.top.join(&file.name);
        fs::write(&path, &file.text).context(|| format!("cannot write {}", path.display())).map(|()| path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.top);
    }
}
