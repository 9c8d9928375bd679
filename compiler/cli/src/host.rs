//! The real host, as the compiler asks about it.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};

use porta_layout::{Kind, Launch, Layout, Resolver};
use porta_plan::{FileRule, Plan, Rules, System};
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
        let target = Target { system: System::HOST.unwrap_or(Target::PORTABLE.system), ..Target::PORTABLE };
        #[cfg(target_os = "linux")]
        if let Ok(abi) = porta_exec::linux::probe::landlock_abi() {
            return Target { landlock_abi: abi.min(target.landlock_abi), ..target };
        }
        target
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

/// Whether a launch here could say where the paths of a plan for `system` lead.
pub fn can_resolve_for(system: System) -> bool {
    System::HOST.map(System::platform) == Some(system.platform())
}

/// The rules that a launch would find, and the list that their sources point into.
pub fn rules_of(plan: &Plan) -> Result<(Rules, Vec<FileRule>), Problem> {
    if !can_resolve_for(plan.lowering.system()) {
        return Ok(porta_policy::unresolved_rules(plan));
    }
    let launch = Launch::capture(plan, None).map_err(Problem::new)?;
    Ok((Layout::new(plan, &launch).map_err(Problem::new)?.rules, plan.lowering.files().to_vec()))
}
