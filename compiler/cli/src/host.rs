//! The real host, as the compiler asks about it.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};

use porta_layout::{Kind, Resolver};
use porta_plan::linux::{Arch, NEWEST_ABI};
use porta_policy::{Host, Located, Problem, Target};

pub struct ThisHost {
    home: PathBuf,
    resolver: RefCell<Resolver>,
}

impl ThisHost {
    pub fn new() -> Result<Self, Problem> {
        let home =
            porta_layout::home().ok_or_else(|| Problem::new("cannot tell where your home is").help("set HOME"))?;
        Ok(Self { home, resolver: RefCell::default() })
    }

    /// Where the host has no Landlock, a plan can still be made; `porta-exec` will not run it.
    pub fn target() -> Target {
        let landlock_abi = porta_exec::linux::probe::landlock_abi().unwrap_or(NEWEST_ABI).min(NEWEST_ABI);
        Target { arch: Arch::HOST.unwrap_or(Arch::X86_64), landlock_abi }
    }
}

impl Host for ThisHost {
    fn home(&self) -> &Path {
        &self.home
    }

    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<String> {
        porta_layout::read_text(path, max_bytes)
    }

    fn locate(&self, path: &Path) -> Located {
        let mut resolver = self.resolver.borrow_mut();
        let found = resolver.resolve(path);
        // What lies behind a link in /proc, as /dev/fd/63 does, only the kernel can find.
        let is_stream = found.kind == Kind::Other || (found.path.starts_with("/proc") && path.exists());
        Located {
            exists: found.kind.exists() || is_stream,
            is_stream,
            path: found.path,
            links: std::mem::take(&mut resolver.links),
        }
    }
}

pub fn current_directory() -> Result<PathBuf, Problem> {
    std::env::current_dir().map_err(|error| Problem::new(format!("cannot find the current directory: {error}")))
}
