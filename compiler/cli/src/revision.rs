//! The host as it was at a git revision: files and symlinks inside the repository come from there.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use porta_policy::{Host, Located, Problem};

use crate::host::{ThisHost, current_directory};

const MAX_LINKS: usize = 40;

pub struct Revision {
    host: ThisHost,
    top: PathBuf,
    /// By absolute path: whether it is a symlink, and its object's name.
    entries: HashMap<PathBuf, (bool, String)>,
}

/// Only commands that read objects, and with fetching off, so that nothing in the repository's config is run.
pub fn git(arguments: &[&str], max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut git = Command::new("git");
    git.args(["-c", "protocol.allow=never", "-c", "core.fsmonitor=false"])
        .args(arguments)
        .env("GIT_NO_LAZY_FETCH", "1");
    let mut child = git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let bytes = child.stdout.take().map(|stdout| porta_layout::read_limited(stdout, max_bytes)).transpose();
    let output = child.wait_with_output()?;
    let bytes = bytes?.unwrap_or_default();
    if output.status.success() {
        Ok(bytes)
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
    }
}

impl Revision {
    /// Also the absolute form of `path`, which as in git starts at the top unless it starts with a dot.
    pub fn open(revision: &str, path: &Path) -> Result<(Self, PathBuf), Problem> {
        let ask = |arguments: &[&str]| {
            git(arguments, 1 << 30)
                .map_err(|error| Problem::new(format!("cannot read the revision `{revision}`: {error}")))
        };
        let top = PathBuf::from(OsStr::from_bytes(ask(&["rev-parse", "--show-toplevel"])?.trim_ascii_end()));
        let listing = ask(&["ls-tree", "-r", "-t", "-z", "--full-tree", "--end-of-options", revision])?;
        let entries = listing.split(|&byte| byte == 0).filter_map(|entry| {
            let (about, name) = entry.split_at(entry.iter().position(|&byte| byte == b'\t')?);
            let object = str::from_utf8(about).ok()?.rsplit(' ').next()?;
            Some((top.join(OsStr::from_bytes(&name[1..])), (about.starts_with(b"120000"), object.to_owned())))
        });
        let start = if path.starts_with(".") || path.starts_with("..") { current_directory()? } else { top.clone() };
        Ok((Self { host: ThisHost::new()?, entries: entries.collect(), top }, start.join(path)))
    }

    pub fn bytes(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        match self.entries.get(&self.locate(path).path) {
            Some((_, object)) => git(&["cat-file", "blob", object], max_bytes),
            None => Err(io::Error::other("it is not in that revision")),
        }
    }

    fn follow(&self, at: &mut PathBuf, path: &Path, links: &mut Vec<PathBuf>) {
        for part in path.components() {
            if part == Component::ParentDir {
                _ = at.pop()
            } else {
                at.extend((part != Component::CurDir).then_some(part))
            }
            let link = self.entries.get(at).filter(|(is_link, _)| *is_link && links.len() < MAX_LINKS);
            if let Some(target) = link.and_then(|(_, object)| git(&["cat-file", "blob", object], 4096).ok()) {
                links.push(at.clone());
                at.pop();
                self.follow(at, OsStr::from_bytes(&target).as_ref(), links);
            }
        }
    }
}

impl Host for Revision {
    fn home(&self) -> &Path {
        self.host.home()
    }

    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<String> {
        match self.locate(path).path {
            inside if inside.starts_with(&self.top) => {
                String::from_utf8(self.bytes(&inside, max_bytes)?).map_err(io::Error::other)
            }
            outside => self.host.read(&outside, max_bytes),
        }
    }

    fn locate(&self, path: &Path) -> Located {
        let (mut at, mut links) = (PathBuf::new(), Vec::new());
        self.follow(&mut at, path, &mut links);
        if !at.starts_with(&self.top) {
            return self.host.locate(&at);
        }
        Located { exists: at == self.top || self.entries.contains_key(&at), is_stream: false, path: at, links }
    }
}
