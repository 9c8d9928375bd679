//! From a path as the command wrote it to the entry that it names. The entry's directory is always opened by its whole
//! path through no symlink, so the path that the policy is asked about is the one that is acted on.

use std::ffi::{OsStr, OsString, c_int};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, open, openat2, readlink, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstatat};
use nix::unistd::getpid;
use porta_exec::brokering::{link_to, open_exact};

use crate::caller::{Caller, is_in_run};

const MAX_LINKS: usize = 40;

/// A path argument, and the descriptor that it starts from.
#[derive(Clone, Copy)]
pub struct At {
    pub directory: c_int,
    pub address: u64,
}

pub struct Entry {
    pub directory: OwnedFd,
    pub path: PathBuf,
    /// It was written with a final slash or dot.
    pub must_be_directory: bool,
}

/// A file itself, however it was named.
pub struct Object {
    pub file: OwnedFd,
    /// Not absolute for a pipe or a socket.
    pub path: PathBuf,
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(".".as_ref())
    }

    /// For the calls that never follow their last component, where a final slash only asks for a directory.
    pub fn name_as_written(&self) -> OsString {
        [self.name(), if self.must_be_directory { "/" } else { "" }.as_ref()].join(OsStr::new(""))
    }

    pub fn stat(&self) -> Result<FileStat> {
        fstatat(&self.directory, self.name(), AtFlags::AT_SYMLINK_NOFOLLOW)
    }
}

impl Caller {
    /// The argument as an absolute path, with nothing followed.
    pub fn absolute(&self, at: At) -> Result<PathBuf> {
        self.absolute_from(at.directory, self.string(at.address)?)
    }

    pub fn absolute_from(&self, directory: c_int, path: impl Into<Vec<u8>>) -> Result<PathBuf> {
        let path = PathBuf::from(OsString::from_vec(path.into()));
        if path.is_absolute() {
            return Ok(path);
        }
        let base = PathBuf::from(readlink(&self.link_to(directory)).map_err(|_| Errno::EBADF)?);
        match () {
            () if path.as_os_str().is_empty() => Err(Errno::ENOENT),
            () if base.is_absolute() => Ok(base.join(path)),
            () => Err(Errno::ENOTDIR),
        }
    }

    pub fn entry(&self, mut path: PathBuf, follow: bool) -> Result<Entry> {
        let mut must_be_directory = false;
        for _ in 0..MAX_LINKS {
            let bytes = path.as_os_str().as_bytes();
            let ends_in_dots = bytes.ends_with(b"/.") || bytes.ends_with(b"/./") || path.file_name().is_none();
            must_be_directory |= ends_in_dots || bytes.ends_with(b"/");
            if ends_in_dots {
                path = self.directory(&path)?.1;
            }
            let (directory, parent) = self.directory(path.parent().unwrap_or(&path))?;
            let entry = Entry { directory, path: parent.join(path.file_name().unwrap_or_default()), must_be_directory };
            match follow.then(|| readlinkat(&entry.directory, entry.name())) {
                // A file with no name any more, or that never had one, is left as its link in /proc.
                Some(Ok(target)) if parent.starts_with("/proc") && is_nameless(&target) => return Ok(entry),
                Some(Ok(target)) => path = self.as_its_own(&parent.join(target))?,
                _ => return Ok(entry),
            }
        }
        Err(Errno::ELOOP)
    }

    /// A null or, with `may_be_empty`, an empty path is the descriptor itself.
    pub fn object(&self, at: At, follow: bool, may_be_empty: bool) -> Result<Object> {
        let written = if at.address == 0 && may_be_empty { Vec::new() } else { self.string(at.address)? };
        let link = if written.is_empty() && may_be_empty {
            self.link_to(at.directory)
        } else {
            let follow = follow || written.ends_with(b"/");
            let entry = self.entry(self.absolute_from(at.directory, written)?, follow)?;
            if entry.must_be_directory && entry.stat()?.st_mode & libc::S_IFMT != libc::S_IFDIR {
                return Err(Errno::ENOTDIR);
            }
            if !(follow && entry.path.starts_with("/proc")) {
                return Ok(Object { file: open_exact(&entry.directory, entry.name())?, path: entry.path });
            }
            // The kernel would let us at init's own descriptors.
            owner_in_proc(&entry.path).is_none_or(is_in_run).then_some(entry.path).ok_or(Errno::EACCES)?
        };
        let file = open(&link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).map_err(|_| Errno::EBADF)?;
        Ok(Object { path: readlink(&link_to(&file))?.into(), file })
    }

    fn directory(&self, path: &Path) -> Result<(OwnedFd, PathBuf)> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let exactly = |path: &Path| {
            openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
        };
        if !climbs(path) {
            match exactly(path) {
                Err(Errno::ELOOP) => {}
                opened => return Ok((opened?, path.components().collect())),
            }
        }
        let followed = open(&self.as_its_own(path)?, flags, Mode::empty())?;
        let path = self.as_its_own(Path::new(&readlink(&link_to(&followed))?))?;
        Ok((exactly(&path)?, path))
    }

    /// To the kernel, /proc/self is whoever asks, which here would be the broker.
    fn as_its_own(&self, path: &Path) -> Result<PathBuf> {
        if let Ok(rest) = path.strip_prefix("/dev/fd") {
            return Ok(Path::new(&format!("/proc/{}/fd", self.thread)).join(rest));
        }
        let Ok(inside) = path.strip_prefix("/proc") else { return Ok(path.to_owned()) };
        let mut parts = inside.components();
        let own = match parts.next().and_then(|first| first.as_os_str().to_str()) {
            Some("thread-self") => format!("/proc/{}/task/{}", self.process()?, self.thread),
            Some(first) if first == "self" || first == getpid().to_string() => format!("/proc/{}", self.process()?),
            _ => return Ok(path.to_owned()),
        };
        Ok(Path::new(&own).components().chain(parts).collect())
    }
}

/// For a path in /proc, the process that it is about.
pub fn owner_in_proc(path: &Path) -> Option<c_int> {
    path.iter().nth(2)?.to_str()?.parse().ok()
}

pub fn climbs(path: &Path) -> bool {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').any(|name| name == b"..")
}

fn is_nameless(target: &OsStr) -> bool {
    target.as_bytes().ends_with(b" (deleted)")
        || (!target.as_bytes().starts_with(b"/") && target.as_bytes().contains(&b':'))
}
