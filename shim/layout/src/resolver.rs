//! Following paths as the kernel does, noting each symlink on the way. It looks at each entry once.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use foldhash::HashMap;

const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Absent,
    /// Its directory cannot be searched.
    Blocked,
    Directory,
    File,
    Link,
    Socket,
    Other,
}

impl Kind {
    pub fn exists(self) -> bool {
        !matches!(self, Self::Absent | Self::Blocked)
    }

    fn of(kind: io::Result<fs::FileType>) -> Self {
        match kind {
            Ok(kind) if kind.is_dir() => Self::Directory,
            Ok(kind) if kind.is_file() => Self::File,
            Ok(kind) if kind.is_symlink() => Self::Link,
            Ok(kind) if kind.is_socket() => Self::Socket,
            Ok(_) => Self::Other,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Self::Absent,
            Err(_) => Self::Blocked,
        }
    }
}

#[derive(Debug)]
pub struct Found {
    /// Free of symlinks as far as it exists.
    pub path: PathBuf,
    pub kind: Kind,
}

#[derive(Default)]
pub struct Resolver {
    kinds: HashMap<OsString, Kind>,
    pub(crate) has_blocked: bool,
    /// Every symlink that was followed, in order.
    pub links: Vec<PathBuf>,
}

impl Resolver {
    /// What is at `path` itself.
    pub fn kind(&mut self, path: &Path) -> Kind {
        if let Some(&kind) = self.kinds.get(path.as_os_str()) {
            return kind;
        }
        let kind = Kind::of(fs::symlink_metadata(path).map(|metadata| metadata.file_type()));
        self.has_blocked |= kind == Kind::Blocked;
        self.kinds.insert(path.into(), kind);
        kind
    }

    /// What an earlier look found at `path`. What lies beneath something absent was never looked at.
    pub fn seen(&self, path: &Path) -> Kind {
        self.kinds.get(path.as_os_str()).copied().unwrap_or(if path.as_os_str() == "/" {
            Kind::Directory
        } else {
            Kind::Absent
        })
    }

    pub fn resolve(&mut self, path: &Path) -> Found {
        let mut found = Found { path: PathBuf::with_capacity(path.as_os_str().len()), kind: Kind::Directory };
        // Most paths lie in a directory that was reached before.
        let known = parents(path).find(|parent| self.seen(parent) == Kind::Directory);
        found.path.push(known.unwrap_or(Path::new("/")));
        let rest = &path.as_os_str().as_bytes()[known.map_or(0, |parent| parent.as_os_str().len())..];
        self.walk(&mut found, rest, &mut { MAX_LINKS });
        found
    }

    fn walk(&mut self, found: &mut Found, path: &[u8], links_left: &mut usize) {
        for name in path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")) {
            if found.kind != Kind::Directory {
                found.kind = if found.kind == Kind::Blocked { Kind::Blocked } else { Kind::Absent };
                // Where `..` leads depends on what is made here, so the missing entry stands for the whole.
                if name == b".." {
                    return;
                }
                found.path.push(OsStr::from_bytes(name));
            } else if name == b".." {
                found.path.pop();
            } else {
                found.path.push(OsStr::from_bytes(name));
                found.kind = self.kind(&found.path);
                if found.kind == Kind::Link {
                    self.follow(found, links_left);
                }
            }
        }
    }

    fn follow(&mut self, found: &mut Found, links_left: &mut usize) {
        self.links.push(found.path.clone());
        // A link in /proc leads somewhere else for each process that follows it.
        let target = fs::read_link(&found.path).ok().filter(|_| *links_left > 0 && !found.path.starts_with("/proc"));
        let Some(target) = target else { return found.kind = Kind::Other };
        *links_left -= 1;
        found.kind = Kind::Directory;
        found.path.pop();
        if target.is_absolute() {
            found.path.push("/");
        }
        self.walk(found, target.as_os_str().as_bytes(), links_left);
    }

    /// The entries of a directory that has been resolved.
    pub fn entries(&mut self, directory: &Path) -> io::Result<Vec<Found>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let (path, kind) = (entry.path(), Kind::of(entry.file_type()));
            self.kinds.insert(path.clone().into(), kind);
            entries.push(Found { path, kind });
        }
        Ok(entries)
    }

    /// A regular file's bytes. Anything else reads as `None`, because the command may have put a pipe there.
    pub fn read(&mut self, path: &Path, max_bytes: usize) -> io::Result<Option<Vec<u8>>> {
        let found = self.resolve(path);
        if found.kind != Kind::File {
            return Ok(None);
        }
        let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(found.path)?;
        read_limited(file, max_bytes).map(Some)
    }
}

/// The ancestors of an absolute path, without it and the root. `Path::ancestors` parses, which shows in a launch.
pub fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    let bytes = path.as_os_str().as_bytes();
    (1..bytes.len()).rev().filter(|&at| bytes[at] == b'/').map(|at| Path::new(OsStr::from_bytes(&bytes[..at])))
}

pub fn read_limited(file: impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(io::Error::other(format!("it is larger than the limit of {} KiB", max_bytes >> 10)));
    }
    Ok(bytes)
}

pub fn read_text(path: &Path, max_bytes: usize) -> io::Result<String> {
    let bytes = read_limited(File::open(path)?, max_bytes)?;
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}
