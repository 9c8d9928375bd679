//! Noting refusals, for `--why`.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{getegid, geteuid};
use porta_exec::brokering::Assignment;
use porta_exec::report::Denial;
use porta_plan::{Access, Rule};

/// Whether the file's mode would let the command in, were there no sandbox. `access` would be swayed by our mounts.
pub fn may(access: Access, path: &Path) -> bool {
    path.metadata().is_ok_and(|found| {
        // In a user namespace, every other owner has the number of `nobody`, who may be us.
        let is_ours =
            found.uid() == geteuid().as_raw() && (!(found.is_file() || found.is_dir()) || is_really_ours(path));
        let shift = if is_ours { 6 } else { 3 * u32::from(found.gid() == getegid().as_raw()) };
        found.mode() >> shift & if access == Access::Read { 4 } else { 2 } != 0
    })
}

/// Only a file's owner may open it without updating its access time.
fn is_really_ours(path: &Path) -> bool {
    use nix::fcntl::{OFlag, open};
    open(path, OFlag::O_NOATIME | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty()).err()
        != Some(nix::errno::Errno::EPERM)
}

pub fn file(assignment: &Assignment, access: Access, path: &Path, rule: Option<&Rule>) {
    note(assignment, || Denial::of_file(&assignment.policy, &assignment.rules, access, path, rule));
}

pub fn connection(assignment: &Assignment, to: SocketAddr) {
    note(assignment, || Denial::of_connection(&assignment.policy, to.to_string(), to.port(), to.ip().is_loopback()));
}

pub fn listener(assignment: &Assignment, port: u16) {
    note(assignment, || Denial::of_listener(&assignment.policy, port));
}

pub fn abstract_socket(assignment: &Assignment, name: &[u8]) {
    let (target, rule) = (format!("@{}", name.escape_ascii()), "the host's abstract sockets are closed".into());
    note(assignment, || Denial { access: "connect".into(), target, rule, remedy: None });
}

fn note(assignment: &Assignment, denial: impl FnOnce() -> Denial) {
    if assignment.duties.explains {
        assignment.findings.note_denial(denial());
    }
}
