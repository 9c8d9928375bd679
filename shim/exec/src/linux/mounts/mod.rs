//! The command's view of the files: the host's mounts read-only, with the plan's views laid over them.

mod files;
mod guards;
mod regrant;
mod scratch;
mod stdio;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::ptr;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::fstat;
use porta_layout::{Kind, Layout};
use porta_plan::{Effect, Fresh, Printable, Rule, Rules};

use super::{Failure, sys};
use crate::Context;
pub use files::PUBLISHED;
pub use regrant::REGRANTED;
use scratch::Scratch;
pub use stdio::link_to;

const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
/// A device can be written on a read-only mount; its mode cannot.
const DEVICE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY;

pub struct Mounts {
    scratch: Scratch,
    /// Each writable mount as it is in the host's tree, which now lies hidden beneath it.
    beneath: BTreeMap<PathBuf, OwnedFd>,
    /// What was mounted after the launch, by path and by whether it is a pin. `None` during the launch.
    late: Option<BTreeMap<(PathBuf, bool), OwnedFd>>,
    /// Our resolv.conf, and where it goes.
    resolver: Option<(PathBuf, PathBuf)>,
    stdio: Vec<stdio::Reopened>,
}

struct View {
    tree: OwnedFd,
    is_directory: bool,
}

impl Mounts {
    pub(in crate::linux) fn build(layout: &Layout<'_>) -> Result<Self, Failure> {
        let rules = &layout.rules;
        // Everything is copied before the host's tree becomes read-only, and before /dev and /tmp are replaced.
        let (mut views, mut devices, mut beneath) = (Vec::new(), Vec::new(), BTreeMap::new());
        for rule in rules.iter() {
            if matches!(rule.effect, Effect::Fresh(_)) && rules.view(&rule.path).is_some_and(|view| ptr::eq(view, rule))
            {
                views.push((rule, None));
            } else if is_ordinary_device(rule, layout) {
                devices.push(&*rule.path);
            } else if let Some(attributes) = view_attributes(rule, rules).filter(|_| layout.kind(&rule.path).exists()) {
                let source = open_granted(&rule.path)?;
                views.push((rule, Some(View::of(&source, attributes).map_err(refused(&rule.path))?)));
                beneath.extend((attributes == WRITABLE).then(|| (rule.path.clone(), source)));
            }
        }
        let terminal = stdio::own_terminal().map(|terminal| View::of(&terminal, DEVICE)).transpose();
        let terminal = terminal.map_err(refused("/dev/console"))?;
        let host_devices = View::of(&open_granted("/dev".as_ref())?, DEVICE).map_err(refused("/dev"))?;
        let exposed = stdio::exposed(rules).map_err(refused("stdio"))?;
        open_exact(AT_FDCWD, "/").and_then(|root| sys::restrict_tree(root, READ_ONLY)).map_err(refused("/"))?;

        let scratch = Scratch::mount_as_dev(terminal).map_err(refused("/dev"))?;
        scratch.bind_devices(host_devices, &devices).map_err(refused("/dev"))?;
        for (rule, view) in views {
            let is_in_fresh =
                rules.view_around(&rule.path).is_some_and(|outer| matches!(outer.effect, Effect::Fresh(_)));
            match (view, rule.effect) {
                (Some(view), _) if is_in_fresh => view.attach_in_fresh(&rule.path),
                (Some(view), _) => sys::attach(view.tree, open_granted(&rule.path)?, ""),
                (None, Effect::Fresh(Fresh::Proc)) => mount_proc(),
                (None, Effect::Fresh(fresh)) => scratch.mount_fresh(fresh, &rule.path),
                (None, _) => Ok(()),
            }
            .map_err(refused(&rule.path))?;
        }
        let mut mounts = Self { scratch, beneath, late: None, resolver: None, stdio: Vec::new() };
        mounts.guard(layout)?;
        mounts.stdio.extend(exposed.into_iter().filter_map(stdio::Exposed::reopen));
        mounts.late = Some(BTreeMap::new());
        Ok(mounts)
    }
}

fn is_ordinary_device(rule: &Rule, layout: &Layout<'_>) -> bool {
    rule.effect == Effect::Device
        && layout.kind(&rule.path) == Kind::Other
        && rule.path.parent() == Some("/dev".as_ref())
}

/// How `rule` is mounted, if the view around it does not already give what it asks for.
fn view_attributes(rule: &Rule, rules: &Rules) -> Option<u64> {
    if !matches!(rule.effect, Effect::Device | Effect::ReadOnly | Effect::Write | Effect::Read | Effect::Socket) {
        return None;
    }
    let view = rules.view(&rule.path)?;
    if rule.effect == Effect::Socket {
        return matches!(view.effect, Effect::Fresh(_)).then_some(READ_ONLY);
    }
    let around = rules.view_around(&rule.path).map_or(Effect::ReadOnly, |outer| outer.effect);
    match (rule.effect, around) {
        _ if !ptr::eq(view, rule) => None,
        (Effect::Device, _) => (around != Effect::Device).then_some(DEVICE),
        _ if rules.writes_host(&rule.path) => (around != Effect::Write).then_some(WRITABLE),
        (_, Effect::ReadOnly | Effect::Read) => None,
        _ => Some(READ_ONLY),
    }
}

impl View {
    fn of(source: &OwnedFd, attributes: u64) -> nix::Result<Self> {
        let tree = sys::clone_tree(source, "")?;
        sys::restrict_tree(&tree, attributes)?;
        Ok(Self { tree, is_directory: file_type(source)? == libc::S_IFDIR })
    }

    /// Mounts it in a filesystem of the run's own, where nothing stands at `path` yet.
    fn attach_in_fresh(self, path: &Path) -> nix::Result<()> {
        scratch::make_mount_point(path, self.is_directory)?;
        sys::attach(self.tree, AT_FDCWD, path)
    }
}

/// One mount of each kind that a launch makes.
pub fn try_out() -> nix::Result<()> {
    let null = View::of(&open_exact(AT_FDCWD, "/dev/null")?, DEVICE)?;
    Scratch::mount_as_dev(Some(null)).and_then(|_| mount_proc())
}

fn mount_proc() -> nix::Result<()> {
    let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>)
}

/// Opens the entry at `path` itself, through no symlink.
pub fn open_exact(directory: impl AsFd, path: impl AsRef<Path>) -> nix::Result<OwnedFd> {
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC);
    openat2(directory, path.as_ref(), how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

fn open_granted(path: &Path) -> Result<OwnedFd, String> {
    open_exact(AT_FDCWD, path).context(|| format!("cannot open {}", Printable(path)))
}

pub fn file_type(file: impl AsFd) -> nix::Result<libc::mode_t> {
    Ok(fstat(file)?.st_mode & libc::S_IFMT)
}

fn refused(path: impl AsRef<Path>) -> impl FnOnce(Errno) -> Failure {
    move |errno| Failure::Unavailable(format!("cannot mount {}: {}", Printable(path.as_ref()), errno.desc()))
}
