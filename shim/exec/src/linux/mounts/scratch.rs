//! One tmpfs is the run's /dev. A directory of it that /dev/pts hides holds what else we need to mount.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmodat, fstat, mkdirat, mknodat};
use nix::unistd::{fchdir, symlinkat};
use porta_plan::Fresh;

use super::{READ_ONLY, View, open_exact, sys};

const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub struct Scratch {
    hidden: OwnedFd,
    pub device: libc::dev_t,
    /// When, in seconds and nanoseconds, by the clock that stamps files.
    pub made: (i64, i64),
    stubs: usize,
}

impl Scratch {
    pub(super) fn mount_as_dev(terminal: Option<View>) -> nix::Result<Self> {
        mount(Some("tmpfs"), "/dev", Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some("mode=755"))?;
        for (link, target) in LINKS {
            symlinkat(target, AT_FDCWD, link)?;
        }
        // `tty` finds the terminal by searching /dev for it.
        terminal.map(|terminal| terminal.attach_in_fresh("/dev/console".as_ref())).transpose()?;
        mkdirat(AT_FDCWD, "/dev/pts", Mode::S_IRWXU)?;
        let hidden = open_exact(AT_FDCWD, "/dev/pts")?;
        make_entry(&hidden, "covers".as_ref(), true, Mode::S_IRWXU)?;
        make_entry(&hidden, "covers/directory".as_ref(), true, Mode::empty())?;
        make_entry(&hidden, "covers/file".as_ref(), false, Mode::empty())?;
        View::of(&open_exact(&hidden, "covers")?, READ_ONLY)?.attach_in_fresh("/dev/.closed".as_ref())?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
        mount(Some("devpts"), "/dev/pts", Some("devpts"), flags, Some("ptmxmode=666,mode=620"))?;
        let stat = fstat(&hidden)?;
        Ok(Self { device: stat.st_dev, made: (stat.st_ctime, stat.st_ctime_nsec), hidden, stubs: 0 })
    }

    /// Binds devices by name, which is three times as fast as copying each. It changes the working directory.
    pub(super) fn bind_devices(&self, host: View, devices: &[&Path]) -> nix::Result<()> {
        mkdirat(&self.hidden, "host", Mode::S_IRWXU)?;
        sys::attach(&host.tree, &self.hidden, "host")?;
        fchdir(&host.tree)?;
        devices.iter().try_for_each(|&device| {
            make_mount_point(device, false)?;
            mount(device.file_name(), device, None::<&str>, MsFlags::MS_BIND, None::<&str>)
        })
    }

    pub fn mount_fresh(&self, fresh: Fresh, path: &Path) -> nix::Result<()> {
        let make_shared = |directory: BorrowedFd<'_>, name: &Path| {
            mkdirat(directory, name, Mode::S_IRWXU)?;
            let mode = Mode::from_bits_truncate(0o1777);
            fchmodat(directory, name, mode, FchmodatFlags::FollowSymlink)
        };
        match fresh {
            Fresh::Shm => make_shared(AT_FDCWD, path),
            Fresh::Tmp => {
                make_shared(self.hidden.as_fd(), "tmp".as_ref())?;
                sys::attach(sys::clone_tree(&self.hidden, "tmp")?, AT_FDCWD, path)
            }
            Fresh::Dev | Fresh::Pts | Fresh::Proc => Ok(()),
        }
    }

    /// Something with no permissions on a read-only mount, so that every use of it is a permission error.
    pub fn cover(is_directory: bool) -> &'static str {
        if is_directory { "/dev/.closed/directory" } else { "/dev/.closed/file" }
    }

    /// A cover for `covered` that can be passed through to `kept`. The entries beside them refuse, and do not vanish.
    pub fn cover_around(&mut self, covered: &Path, kept: &[(&Path, View)]) -> nix::Result<OwnedFd> {
        self.stubs += 1;
        let top = PathBuf::from(self.stubs.to_string());
        let make = |path: &Path, is_directory, mode| {
            make_entry(&self.hidden, &top.join(path.strip_prefix(covered).unwrap_or(path)), is_directory, mode)
        };
        let on_the_way = kept.iter().flat_map(|(path, _)| path.ancestors().skip(1));
        let on_the_way: BTreeSet<_> = on_the_way.filter(|directory| directory.starts_with(covered)).collect();
        on_the_way.iter().try_for_each(|directory| make(directory, true, Mode::S_IXUSR))?;
        kept.iter().try_for_each(|(path, view)| make(path, view.is_directory, Mode::empty()))?;
        for entry in on_the_way.iter().flat_map(fs::read_dir).flatten().flatten() {
            make(&entry.path(), entry.path().is_dir(), Mode::empty())?;
        }
        self.read_only_copy(&top)
    }

    /// A symlink that can be mounted on a file. One `name` always has the same `target`.
    pub fn link(&self, name: &str, target: &Path) -> nix::Result<OwnedFd> {
        let name = PathBuf::from(format!("link-{name}"));
        let _ = symlinkat(target, &self.hidden, &name);
        self.read_only_copy(&name)
    }

    fn read_only_copy(&self, name: &Path) -> nix::Result<OwnedFd> {
        let tree = sys::clone_tree(&self.hidden, name)?;
        sys::restrict_tree(&tree, READ_ONLY).map(|()| tree)
    }
}

fn make_entry(directory: impl AsFd, path: &Path, is_directory: bool, mode: Mode) -> nix::Result<()> {
    match if is_directory { mkdirat(directory, path, mode) } else { mknodat(directory, path, SFlag::S_IFREG, mode, 0) }
    {
        Err(Errno::EEXIST) => Ok(()),
        made => made,
    }
}

pub fn make_mount_point(path: &Path, is_directory: bool) -> nix::Result<()> {
    let make = || make_entry(AT_FDCWD, path, is_directory, Mode::from_bits_truncate(0o755));
    match (make(), path.parent()) {
        (Err(Errno::ENOENT), Some(parent)) => make_mount_point(parent, true).and_then(|()| make()),
        (made, _) => made,
    }
}
