//! The compiler: sources, to a policy, to a plan. What it needs of the host comes in through [`Host`].
#![forbid(unsafe_code)]

// For the parsers that pest generates. With its `std` feature it reads /proc at every start.
extern crate alloc;

pub mod diff;
pub mod source;
pub mod text;

mod check;
mod lower;
mod problem;
mod resolve;
mod warnings;

use std::io;
use std::path::{Path, PathBuf};

use porta_plan::linux::{Arch, NEWEST_ABI};
use porta_plan::{FileRule, Lowering, Plan, Policy, Roots, Rule, Rules, System};

pub use lower::macos::as_seatbelt_sees;
pub use problem::{Problem, Problems};
pub use resolve::{Notes, Subject, WasmSubject};
use source::Entry;
pub use warnings::warnings;

/// The most that a porta.toml or a preset may hold.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// The most file rules in a plan, counting each protected name once for each writable mount.
pub const MAX_RULES: usize = 200_000;

/// Beside porta.toml.
pub const LOCK_FILE: &str = "porta.plan";

pub trait Host {
    fn home(&self) -> &Path;
    /// The file's text, or an error if it is longer than `max_bytes`.
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<String>;
    /// The absolute path with its symlinks followed, as far as it exists.
    fn locate(&self, path: &Path) -> Located;
}

pub struct Located {
    pub path: PathBuf,
    pub exists: bool,
    /// A pipe or a device, as in `<(command)`: it can be read once only.
    pub is_stream: bool,
    /// The symlinks on the way.
    pub links: Vec<PathBuf>,
}

/// What to compile for, where the sources do not pin it.
#[derive(Clone, Copy)]
pub struct Target {
    pub system: System,
    /// For Linux alone.
    pub landlock_abi: u8,
}

impl Target {
    /// What a lock file and a diff go by, so that they are the same on every host.
    pub const PORTABLE: Self = Self { system: System::Linux(Arch::X86_64), landlock_abi: NEWEST_ABI };

    fn of(lowering: &Lowering) -> Self {
        let landlock_abi = if let Lowering::Linux(linux) = lowering { linux.landlock_abi } else { NEWEST_ABI };
        Self { system: lowering.system(), landlock_abi }
    }
}

pub struct Request<'a> {
    pub project: &'a Path,
    pub target: Target,
    /// Otherwise the absent ones are left in [`Notes::absent`].
    pub grants_must_exist: bool,
}

/// A policy that has passed every check. It is lowered only when a plan is wanted.
pub struct Compiled {
    pub roots: Roots,
    pub policy: Policy,
    pub target: Target,
    pub notes: Notes,
}

impl Compiled {
    pub fn plan(&self) -> Plan {
        let lowering = lower::lower(&self.policy, self.target);
        Plan { roots: self.roots.clone(), policy: self.policy.clone(), lowering }
    }
}

/// The rules as they would be on a host that is not this one, and has no symlinks but the system's own.
/// Each one's `source` is an index into the list that comes with them.
pub fn unresolved_rules(plan: &Plan) -> (Rules, Vec<FileRule>) {
    let files = [plan.lowering.files(), &lower::mounts::in_git(&plan.policy, plan.lowering.files())].concat();
    let seen = |path| if plan.lowering.system() == System::Macos { lower::macos::as_seatbelt_sees(path) } else { path };
    let bind = |(index, rule): (usize, &FileRule)| Rule {
        path: seen(plan.roots.bind(&rule.place)),
        effect: rule.effect,
        source: Some(index),
    };
    (Rules::new(files.iter().enumerate().map(bind).collect()), files)
}

/// Compiles `entries`, in which later values win. `problems` holds what parsing them found, so that all come at once.
pub fn compile(
    entries: Vec<Entry>,
    mut problems: Problems,
    host: &dyn Host,
    request: Request<'_>,
) -> Result<Compiled, Problems> {
    let Request { project, target, grants_must_exist } = request;
    let roots = Roots::new(project, host.home());
    let sources = source::with_presets(entries, host, &mut problems);
    let (policy, mut notes) = resolve::resolve(&sources, &roots, host, &mut problems);
    if grants_must_exist {
        problems.extend(notes.absent.drain(..));
    }
    check::check(&policy, &notes, &roots, &mut problems);
    if problems.is_full() {
        return Err(problems);
    }
    let pinned = notes.targets.first().copied().filter(|_| !notes.targets.contains(&target.system));
    let target = Target {
        system: pinned.unwrap_or(target.system),
        landlock_abi: notes.landlock_abi.unwrap_or(target.landlock_abi),
    };
    check::on_systems(&policy, &notes, &roots, notes.targets().unwrap_or(&[target.system]), &mut problems);
    if problems.is_empty() { Ok(Compiled { roots, policy, target, notes }) } else { Err(problems) }
}
