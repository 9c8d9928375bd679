//! The plan's Landlock ruleset, with its paths opened. Nothing in it is best effort.

use std::ffi::OsString;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use foldhash::HashSet;
use landlock::{AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Scope};
use landlock::{RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, OFlag, fcntl};
use nix::sys::stat::fstat;
use porta_layout::{Layout, Resolver, parents};
use porta_plan::linux::{PathGrant, Ruleset, rights};
use porta_plan::{Access, Effect, Fresh, Lookup, Place, Printable, Roots, Rule, Rules};

use super::mounts::open_exact;
use super::sys;
use crate::Context;

struct Builder<'a> {
    ruleset: RulesetCreated,
    handled: u64,
    rules: &'a Rules,
    /// With the broker, it shares out the host's /proc too.
    leaves_out_proc: bool,
    /// They cover closed paths, and replace /dev.
    has_mounts: bool,
    granted: Granted,
}

/// The directories that Landlock grants whole, in which the broker has nothing to add.
#[derive(Default)]
pub struct Granted {
    readable: HashSet<OsString>,
    writable: HashSet<OsString>,
    /// What was granted around closed paths, by device and inode.
    inodes: HashSet<(u64, u64)>,
}

impl Granted {
    pub fn is_readable(&self, path: &Path) -> bool {
        lies_in(&self.readable, path)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        lies_in(&self.writable, path)
    }

    pub fn has_inode(&self, stat: libc::stat) -> bool {
        self.inodes.contains(&(stat.st_dev, stat.st_ino))
    }
}

fn lies_in(directories: &HashSet<OsString>, path: &Path) -> bool {
    parents(path).chain([path, Path::new("/")]).any(|directory| directories.contains(directory.as_os_str()))
}

pub fn build(
    plan: &Ruleset,
    layout: &mut Layout<'_>,
    roots: &Roots,
    has_mounts: bool,
) -> Result<(RulesetCreated, Granted), String> {
    let locate = |grant: &PathGrant| match roots.bind(&grant.place) {
        path if grant.lookup == Lookup::Follow => layout.resolve(&path),
        path => path,
    };
    let paths: Vec<_> = plan.paths.iter().map(locate).collect();
    let ruleset = create(plan).context(|| "cannot create the Landlock ruleset")?;
    let unless_guarded = plan.paths.iter().any(|grant| grant.unless_guarded);
    let mut builder = Builder::new(ruleset, plan, &layout.rules);
    builder.leaves_out_proc = unless_guarded && !has_mounts;
    builder.has_mounts = has_mounts;
    for (grant, path) in plan.paths.iter().zip(&paths) {
        builder.grant_unless_guarded(path, grant)?;
    }
    for path in &layout.late_grants {
        let whole = PathGrant {
            place: Place::absolute(path),
            lookup: Lookup::Required,
            rights: rights::WRITE,
            around_closed: false,
            unless_guarded,
        };
        builder.grant_unless_guarded(path, &whole)?;
    }
    for rule in layout.launch.grants.iter().filter(|rule| rule.effect == Effect::Read) {
        builder.grant(&rule.path, rights::READ, false)?;
    }
    builder.stdio()?;
    Ok((builder.ruleset, builder.granted))
}

/// A helper's paths are absolute, and nothing is closed among them.
pub fn for_helper(plan: &Ruleset) -> Result<RulesetCreated, String> {
    let ruleset = create(plan).context(|| "cannot create the Landlock ruleset")?;
    let no_rules = Rules::default();
    let (mut builder, mut resolver) = (Builder::new(ruleset, plan, &no_rules), Resolver::default());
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

impl<'a> Builder<'a> {
    fn new(ruleset: RulesetCreated, plan: &Ruleset, rules: &'a Rules) -> Self {
        Self {
            ruleset,
            handled: plan.handled_fs,
            rules,
            leaves_out_proc: false,
            has_mounts: false,
            granted: Granted::default(),
        }
    }

    fn grant_unless_guarded(&mut self, path: &Path, grant: &PathGrant) -> Result<(), String> {
        let rules = self.rules;
        let is_guarded = || {
            let mut inside = rules.beneath(path).map(|rule| &*rule.path).chain([path]);
            inside.any(|path| !rules.decide(Access::Write, path).allowed)
        };
        if grant.unless_guarded && is_guarded() {
            return self.grant(path, rights::READ, grant.around_closed);
        }
        if grant.unless_guarded {
            self.granted.writable.insert(path.into());
        }
        self.grant(path, grant.rights, grant.around_closed)
    }

    fn grant(&mut self, path: &Path, rights: u64, around_closed: bool) -> Result<(), String> {
        let rules = self.rules;
        if rights != rights::RESOLVE_UNIX && rules.closing(path).is_some() {
            return Ok(());
        }
        let is_unreadable = |path| !rules.decide(Access::Read, path).allowed;
        if around_closed && rules.view(path).is_none() && is_unreadable(path) {
            return Ok(());
        }
        let is_left_out = |rule: &'a Rule| match rule.effect {
            Effect::Close | Effect::Fresh(Fresh::Dev) => !self.has_mounts,
            effect => effect == Effect::Unlisted && is_unreadable(&rule.path),
        };
        if around_closed && rules.beneath(path).any(is_left_out) && path.is_dir() {
            return self.grant_entries(path, rights);
        }
        // In a writable mount a directory can be replaced, and its successor has no rule.
        let stays = || rules.view(path).is_none_or(|view| view.effect != Effect::Write || view.path == path);
        self.grant_whole(open_exact(AT_FDCWD, path), path, rights, around_closed.then(stays))
    }

    fn grant_entries(&mut self, path: &Path, rights: u64) -> Result<(), String> {
        let rules = self.rules;
        let ruled: HashSet<_> =
            rules.beneath(path).filter_map(|rule| rule.path.strip_prefix(path).ok()?.iter().next()).collect();
        let stays = !rules.in_writable_mount(path);
        // A directory that cannot be listed has nothing that we can grant.
        let (Ok(directory), Ok(entries)) = (open_exact(AT_FDCWD, path), fs::read_dir(path)) else { return Ok(()) };
        for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink())) {
            let (name, inner) = (entry.file_name(), entry.path());
            if !ruled.contains(&*name) {
                self.grant_whole(open_exact(&directory, name), &inner, rights, Some(stays))?;
                continue;
            }
            match rules.view(&inner).map(|view| view.effect) {
                Some(Effect::Fresh(Fresh::Dev)) => {}
                Some(Effect::Fresh(Fresh::Proc)) if self.leaves_out_proc => {}
                _ => self.grant(&inner, rights, true)?,
            }
        }
        Ok(())
    }

    /// `stays` is given for what lies around closed paths, and says whether the command cannot replace it.
    fn grant_whole(
        &mut self,
        file: nix::Result<OwnedFd>,
        path: &Path,
        rights: u64,
        stays: Option<bool>,
    ) -> Result<(), String> {
        match file.and_then(|file| Ok((fstat(&file)?, file))) {
            Ok((stat, file)) => {
                let is_directory = stat.st_mode & libc::S_IFMT == libc::S_IFDIR;
                if let Some(stays) = stays.filter(|_| self.leaves_out_proc) {
                    self.granted.inodes.insert((stat.st_dev, stat.st_ino));
                    self.granted.readable.extend((is_directory && stays).then(|| path.into()));
                }
                self.add(file, is_directory, rights)
            }
            // A grant that must exist was there a moment ago. Leaving one out can only refuse more.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::ELOOP) => Ok(()),
            Err(errno) => Err(errno.to_string()),
        }
        .context(|| format!("cannot grant {}", Printable(path)))
    }

    fn add(&mut self, file: impl AsFd, is_directory: bool, rights: u64) -> Result<(), String> {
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
            let _ = self.add(fd, false, mode | rights::IOCTL_DEV);
        }
        Ok(())
    }
}
