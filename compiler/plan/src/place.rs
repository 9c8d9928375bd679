//! Paths as a plan stores them: hanging from a root that the launch binds.

use std::ffi::OsString;
use std::fmt;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::printable::as_plain_word;
use crate::{PROJECT_STATES, Quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Root {
    Absolute,
    Home,
    Project,
    /// What the project's sandboxed runs keep from one to the next.
    State,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub root: Root,
    /// Relative to the root; empty for the root itself. It may start with `..`.
    pub path: RawPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roots {
    pub project: RawPath,
    pub home: RawPath,
    pub state: RawPath,
}

impl Place {
    pub fn new(root: Root, path: impl AsRef<Path>) -> Self {
        Self { root, path: relative(path.as_ref()).to_owned().into() }
    }

    pub fn absolute(path: impl AsRef<Path>) -> Self {
        Self::new(Root::Absolute, path)
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { root: self.root, path: joined(&self.path, relative(name.as_ref())).into() }
    }

    pub fn is_in_project(&self) -> bool {
        self.root == Root::Project && !self.path.starts_with("..")
    }

    /// This place, with `root` standing for its own.
    pub fn under(&self, root: &Path) -> PathBuf {
        if self.path.as_os_str().is_empty() { root.to_owned() } else { joined(root, &self.path) }
    }
}

fn relative(path: &Path) -> &Path {
    if path.as_os_str().as_bytes().starts_with(b"/") { path.strip_prefix("/").unwrap_or(path) } else { path }
}

/// `Path::join` allocates twice.
fn joined(parent: &Path, name: &Path) -> PathBuf {
    let mut path = PathBuf::with_capacity(parent.as_os_str().len() + 1 + name.as_os_str().len());
    path.extend([parent, name]);
    path
}

impl Roots {
    pub fn new(project: &Path, home: &Path) -> Self {
        // Whoever names a repository chooses part of its path, so a checksum would not do.
        let digest = Sha256::digest(project.as_os_str().as_bytes());
        let name =
            project.file_name().unwrap_or_default().as_bytes().iter().filter(|byte| byte.is_ascii_alphanumeric());
        let name: String = name.take(16).map(|&byte| char::from(byte)).collect();
        let number = digest[..12].iter().fold(0u128, |number, &byte| number << 8 | u128::from(byte));
        let state =
            home.join(PROJECT_STATES).join(format!("{name}{}{number:024x}", if name.is_empty() { "" } else { "-" }));
        Self { project: project.to_owned().into(), home: home.to_owned().into(), state: state.into() }
    }

    pub fn bind(&self, place: &Place) -> PathBuf {
        let mut root = match place.root {
            Root::Absolute => Path::new("/"),
            Root::Home => &self.home,
            Root::Project => &self.project,
            Root::State => &self.state,
        };
        if !place.path.as_os_str().as_bytes().starts_with(b"..") {
            return place.under(root);
        }
        let mut rest = &*place.path;
        while let Ok(beneath) = rest.strip_prefix("..") {
            (root, rest) = (root.parent().unwrap_or(root), beneath);
        }
        Place::new(place.root, rest).under(root)
    }

    /// Hangs an absolute path from the project, climbing out of that if it must.
    pub fn place_by_project(&self, path: &Path) -> Place {
        let mut routes = self
            .project
            .ancestors()
            .enumerate()
            .filter_map(|(up, top)| Some(Path::new(&"../".repeat(up)).join(path.strip_prefix(top).ok()?)));
        routes.next().map_or_else(
            || Place::absolute(path),
            |route| Place::new(Root::Project, route.components().collect::<PathBuf>()),
        )
    }

    /// Hangs an absolute path from the nearest root that holds it.
    pub fn place(&self, path: &Path) -> Place {
        [
            (Root::Absolute, Path::new("/")),
            (Root::Project, &self.project),
            (Root::Home, &self.home),
            (Root::State, &self.state),
        ]
        .into_iter()
        .filter_map(|(root, prefix)| Some(Place::new(root, path.strip_prefix(prefix).ok()?)))
        .min_by_key(|place| place.path.as_os_str().len())
        .unwrap_or_else(|| Place::absolute(path))
    }
}

impl fmt::Display for Place {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let root = match self.root {
            Root::Absolute => "/",
            Root::Home => "$HOME",
            Root::Project => "$PROJECT",
            Root::State => "$STATE",
        };
        match as_plain_word(self.path.as_os_str()) {
            Some(path) => [root.trim_end_matches('/'), "/", path].iter().try_for_each(|part| f.write_str(part)),
            None => Quoted(self.under(Path::new(root))).fmt(f),
        }
    }
}

/// A path that need not be UTF-8: its bytes in a binary plan, a string in JSON.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RawPath(OsString);

impl From<PathBuf> for RawPath {
    fn from(path: PathBuf) -> Self {
        Self(path.into())
    }
}

impl Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl Serialize for RawPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&self.0.to_string_lossy())
        } else {
            serializer.serialize_bytes(self.0.as_bytes())
        }
    }
}

impl<'de> Deserialize<'de> for RawPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(OsString::from_vec(bytes.to_vec())))
    }
}
