//! Noting refusals, for the summary and `--why`.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{getegid, geteuid};
use porta_exec::brokering::{Assignment, PUBLISHED, REGRANTED};
use porta_exec::refusals::Note;
use porta_exec::report::Denial;
use porta_plan::{Access, Network, Rule};

use crate::Answer;
use crate::caller::Caller;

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
    // What init shows in /dev can be read, and is known by its real name.
    match (access, path.strip_prefix(REGRANTED).map(|real| Path::new("/").join(real))) {
        (Access::Read, real) if real.is_ok() || path.starts_with(PUBLISHED) => return,
        (_, Ok(real)) => return file(assignment, access, &real, assignment.rules.decide(access, &real).rule),
        (_, Err(_)) => {}
    }
    // Programs try many files and sockets that they can do without.
    let is_quiet =
        || assignment.policy.quiet_names.iter().any(|name| path.ancestors().any(|part| part.ends_with(name)));
    if (access == Access::Write && !is_quiet()) || assignment.duties.explains {
        note(assignment, Denial::of_file(&assignment.policy, &assignment.rules, access, path, rule));
    }
}

pub fn connection(assignment: &Assignment, to: SocketAddr) {
    // On a closed network, programs probe for routes and wait for their own servers.
    if assignment.duties.explains || matches!(assignment.policy.network, Network::Ports { .. }) {
        note(assignment, Denial::of_connection(&assignment.policy, to.to_string(), to.port(), to.ip().is_loopback()));
    }
}

pub fn listener(assignment: &Assignment, port: u16) {
    note(assignment, Denial::of_listener(&assignment.policy, port));
}

pub fn abstract_socket(assignment: &Assignment, name: &[u8]) {
    let (target, rule) = (format!("@{}", name.escape_ascii()), "the host's abstract sockets are closed".into());
    if assignment.duties.explains {
        note(assignment, Denial { access: "connect".into(), target, rule, remedy: None });
    }
}

/// `None` if the call is not one that makes a namespace.
pub fn namespace(assignment: &Assignment, caller: &Caller) -> Option<Answer> {
    matches!(caller.syscall, libc::SYS_clone | libc::SYS_unshare).then(|| {
        let rule =
            "sandboxes do not nest, so turn the program's own off (often --no-sandbox); porta's rules hold".into();
        note(assignment, Denial { access: "make".into(), target: "a namespace".into(), rule, remedy: None });
        Err(nix::errno::Errno::EPERM)
    })
}

fn note(assignment: &Assignment, denial: Denial) {
    assignment.findings.note(Note::Denied(denial));
}
