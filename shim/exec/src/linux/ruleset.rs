//! The plan's Landlock ruleset, with its paths opened. Nothing in it is best effort.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;

use landlock::{AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Scope};
use landlock::{RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;
use porta_layout::{Layout, Resolver};
use porta_plan::linux::{PathGrant, Ruleset, rights};
use porta_plan::{Effect, Fresh, Lookup, Printable, Roots, Rule, Rules};

use super::mounts::{file_type, open_exact};
use super::sys;
use crate::Context;

struct Builder<'a> {
    ruleset: RulesetCreated,
    handled: u64,
    rules: &'a Rules,
}

pub fn build(plan: &Ruleset, layout: &mut Layout<'_>, roots: &Roots) -> Result<RulesetCreated, String> {
    let locate = |grant: &PathGrant| match roots.bind(&grant.place) {
        path if grant.lookup == Lookup::Follow => layout.resolve(&path),
        path => path,
    };
    let paths: Vec<_> = plan.paths.iter().map(locate).collect();
    let ruleset = create(plan).context(|| "cannot create the Landlock ruleset")?;
    let mut builder = Builder { ruleset, handled: plan.handled_fs, rules: &layout.rules };
    for (grant, path) in plan.paths.iter().zip(&paths) {
        builder.grant(path, grant.rights, grant.around_closed)?;
    }
    for path in &layout.git_grants {
        builder.grant(path, rights::WRITE, false)?;
    }
    builder.stdio()?;
    Ok(builder.ruleset)
}

/// A helper's paths are absolute, and nothing is closed among them.
pub fn for_helper(plan: &Ruleset) -> Result<RulesetCreated, String> {
    let ruleset = create(plan).context(|| "cannot create the Landlock ruleset")?;
    let (mut builder, mut resolver) =
        (Builder { ruleset, handled: plan.handled_fs, rules: &Rules::default() }, Resolver::default());
    for grant in &plan.paths {
        builder.grant(&resolver.resolve(&grant.place.under("/".as_ref())).path, grant.rights, false)?;
    }
    Ok(builder.ruleset)
}

fn create(plan: &Ruleset) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset = ruleset.handle_access(BitFlags::<AccessFs>::from_bits_truncate(plan.handled_fs))?;
    if plan.handled_net != 0 {
        ruleset = ruleset.handle_access(BitFlags::<AccessNet>::from_bits_truncate(plan.handled_net))?;
    }
    if plan.scopes != 0 {
        ruleset = ruleset.scope(BitFlags::<Scope>::from_bits_truncate(plan.scopes))?;
    }
    plan.ports.iter().try_fold(ruleset.create()?, |ruleset, grant| {
        ruleset.add_rule(NetPort::new(grant.port, BitFlags::<AccessNet>::from_bits_truncate(grant.rights)))
    })
}

impl Builder<'_> {
    fn grant(&mut self, path: &Path, rights: u64, around_closed: bool) -> Result<(), String> {
        let rules = self.rules;
        if rights != rights::RESOLVE_UNIX && rules.closing(path).is_some() {
            return Ok(());
        }
        let is_left_out = |rule: &Rule| matches!(rule.effect, Effect::Close | Effect::Fresh(Fresh::Dev));
        if around_closed && rules.beneath(path).any(is_left_out) && path.is_dir() {
            // A directory that cannot be listed has nothing that we can grant.
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                let inner = entry.path();
                let is_dev = rules.view(&inner).is_some_and(|view| view.effect == Effect::Fresh(Fresh::Dev));
                if !is_dev && entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                    self.grant(&inner, rights, true)?;
                }
            }
            return Ok(());
        }
        match open_exact(AT_FDCWD, path) {
            Ok(file) => self.add(file, rights),
            // A grant that must exist was there a moment ago. Leaving one out can only refuse more.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::ELOOP) => Ok(()),
            Err(errno) => Err(errno.to_string()),
        }
        .context(|| format!("cannot grant {}", Printable(path)))
    }

    fn add(&mut self, file: impl AsFd, rights: u64) -> Result<(), String> {
        let is_directory = file_type(&file) == Ok(libc::S_IFDIR);
        let rights = rights & self.handled & if is_directory { u64::MAX } else { rights::ON_FILES };
        if rights == 0 {
            return Ok(());
        }
        let rule = PathBeneath::new(file, BitFlags::<AccessFs>::from_bits_truncate(rights));
        (&mut self.ruleset).add_rule(rule).map(drop).map_err(|error| error.to_string())
    }

    /// `> /dev/stdout` opens the file again, so each stdio file is granted in the mode that it is open in.
    fn stdio(&mut self) -> Result<(), String> {
        for fd in sys::stdio() {
            let kind = fstat(fd).context(|| "cannot look at stdio")?.st_mode & libc::S_IFMT;
            if kind == libc::S_IFDIR {
                return Err("a directory is open as stdio, and would lead round the sandbox's mounts".into());
            }
            let flags = OFlag::from_bits_truncate(fcntl(fd, FcntlArg::F_GETFL).context(|| "cannot look at stdio")?);

            let mode = match flags & (OFlag::O_ACCMODE | OFlag::O_PATH) {
                _ if sys::is_stand_in(fd) => continue,
                OFlag::O_RDONLY => rights::READ_FILE,
                OFlag::O_WRONLY => rights::WRITE_FILE | rights::TRUNCATE,
                OFlag::O_RDWR => rights::READ_FILE | rights::WRITE_FILE | rights::TRUNCATE,
                _ => continue,
            };
            // Pipes, sockets and memfds take no rule and need none.
            let _ = self.add(fd, mode | rights::IOCTL_DEV);
        }
        Ok(())
    }
}
