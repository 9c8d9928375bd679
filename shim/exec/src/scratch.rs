//! A directory for one run's `TMPDIR`, where no mount can give it a /tmp. No other run may write there.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use crate::Context;

/// Short, because a socket's path has only 104 bytes.
const PARENT: &str = if cfg!(target_os = "macos") { "/private/var/tmp" } else { "/var/tmp" };

pub struct Scratch {
    /// Its name is random.
    pub top: PathBuf,
}

impl Scratch {
    pub fn new() -> Result<Self, String> {
        let make = || {
            let mut random = [0; 8];
            File::open("/dev/urandom")?.read_exact(&mut random)?;
            let top = PathBuf::from(format!("{PARENT}/porta-{:016x}", u64::from_ne_bytes(random)));
            DirBuilder::new().mode(0o700).create(&top)?;
            let scratch = Self { top };
            fs::create_dir(scratch.tmp()).map(|()| scratch)
        };
        make().context(|| format!("cannot make the run's temporary directory in {PARENT}"))
    }

    pub fn tmp(&self) -> PathBuf {
        self.top.join("tmp")
    }

    /// Unless the policy names another.
    pub fn name_in(&self, env: &mut [CString]) {
        let own = CString::new(format!("TMPDIR={}", self.tmp().display())).unwrap_or_default();
        env.iter_mut().filter(|variable| **variable == c"TMPDIR=/tmp").for_each(|tmp| tmp.clone_from(&own));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.top);
    }
}
