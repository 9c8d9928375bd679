//! Compiled code. Loading it trusts its bytes, so it lies where every plan forbids writing, under a digest of all that
//! it was made from. The compiler itself runs in the sandbox, and only its output is stored from here.

use std::fs::{self, DirBuilder};
use std::hash::{Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use porta_exec::Context;
use porta_plan::{Limit, Network, Printable, STATE};
use ring::digest;

use crate::guest;
use crate::job::Job;
use crate::module::Module;
use crate::sandbox::{COMPILE, Sandbox};

const MAX_BYTES: u64 = 2 << 30;

/// `None` where the user has no home to keep it in.
pub fn compiled(module: &Module, job: &Job, sandbox: &Sandbox) -> Result<Option<PathBuf>, String> {
    let Some(directory) = directory(&sandbox.roots.home) else { return Ok(None) };
    let path = directory.join(key(module, job)?);
    if path.exists() {
        return Ok(Some(path));
    }
    let Ok(file) = tempfile::NamedTempFile::new_in(&directory) else { return Ok(None) };
    let code = compile(module, job, sandbox.clone())?;
    make_room(&directory);
    let stored = file.as_file().write_all(&code).and_then(|()| file.as_file().sync_all());
    Ok(stored.and_then(|()| Ok(file.persist(&path)?)).ok().map(|_| path))
}

fn directory(home: &Path) -> Option<PathBuf> {
    let path = home.join(STATE).join("code");
    DirBuilder::new().recursive(true).mode(0o700).create(&path).ok()?;
    // What a symlink here led to would not be protected.
    let metadata = path.symlink_metadata().ok()?;
    let is_ours =
        metadata.is_dir() && metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o022 == 0;
    path.canonicalize().ok().filter(|_| is_ours)
}

struct Sha256(digest::Context);

impl Hasher for Sha256 {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the whole digest is taken instead")
    }
}

fn key(module: &Module, job: &Job) -> Result<String, String> {
    let mut hasher = Sha256(digest::Context::new(&digest::SHA256));
    (guest::engine(job)?.precompile_compatibility_hash(), &module.bytes).hash(&mut hasher);
    Ok(hasher.0.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn compile(module: &Module, job: &Job, mut sandbox: Sandbox) -> Result<Vec<u8>, String> {
    // No proxy is started, so no credential is fetched.
    if sandbox.plan.policy.network.proxy().is_some() {
        sandbox.plan.policy.network = Network::None;
    }
    // The compiler needs its threads.
    sandbox.plan.policy.limits.remove(&Limit::MaxProcs);
    let mut launch = sandbox.own_copy(COMPILE, Some(job), &[])?;
    // So that whether a run is refused does not depend on what is in the cache.
    launch.command.current_dir("/");
    let piped = launch.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = piped.spawn().and_then(|mut child| {
        // If it ends early, it says why.
        let _ = child.stdin.take().map(|mut stdin| ignoring_sigpipe(|| stdin.write_all(&module.bytes)));
        child.wait_with_output()
    });
    let output = output.context(|| "cannot start porta-exec")?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.trim().trim_start_matches("porta: ");
    Err(if said.is_empty() {
        format!("cannot compile {} within the ceilings of the run: {}", Printable(&module.path), output.status)
    } else {
        said.into()
    })
}

/// The guest inherits SIGPIPE as the caller left it.
fn ignoring_sigpipe(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let was_ignored = porta_exec::set_ignored(libc::SIGPIPE, true);
    let written = write();
    porta_exec::set_ignored(libc::SIGPIPE, was_ignored);
    written
}

/// The oldest go first.
fn make_room(directory: &Path) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(metadata, _)| -metadata.mtime());
    let mut total = 0;
    for (metadata, path) in files {
        total += metadata.len();
        if total > MAX_BYTES {
            let _ = fs::remove_file(path);
        }
    }
}
