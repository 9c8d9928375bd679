//! Unix sockets: those that the run has bound, and those that the policy names.

use std::collections::{HashSet, VecDeque};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::socket::{UnixAddr, getsockname, getsockopt, sockopt};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::fchdir;
use porta_exec::brokering::{link_to, open_exact};
use porta_plan::Access;

use super::{Sockets, family_in};
use crate::caller::Caller;
use crate::{explain, sys};

/// Past this, the oldest of the run's sockets can no longer be reached.
const MAX_BOUND: usize = 4096;

#[derive(Default)]
pub struct Own {
    /// Held open, so that the inode's number cannot go to a socket of the host.
    files: VecDeque<((u64, u64), OwnedFd)>,
    abstract_names: HashSet<Vec<u8>>,
}

enum Address<'a> {
    Path(&'a [u8]),
    Abstract(&'a [u8]),
    Unnamed,
}

impl<'a> Address<'a> {
    fn of(address: &'a [u8]) -> Self {
        match &address[2..] {
            _ if family_in(address) != libc::AF_UNIX => Self::Unnamed,
            [] => Self::Unnamed,
            [0, name @ ..] => Self::Abstract(name),
            path => Self::Path(path.split(|&byte| byte == 0).next().unwrap_or(path)),
        }
    }
}

fn address_of(file: &OwnedFd) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_ne_bytes(), link_to(file).as_os_str().as_encoded_bytes()].concat()
}

impl Sockets<'_> {
    pub(super) fn bind_unix(&mut self, caller: &Caller, socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
        let written = match Address::of(address) {
            Address::Path(written) => written,
            // With no name, the kernel picks an abstract one.
            Address::Abstract(_) | Address::Unnamed => {
                sys::bind(socket, address)?;
                self.unix
                    .abstract_names
                    .extend(getsockname::<UnixAddr>(socket.as_raw_fd())?.as_abstract().map(Vec::from));
                return Ok(());
            }
        };
        let entry = caller.entry(caller.absolute_from(libc::AT_FDCWD, written)?, false)?;
        let verdict = self.assignment.rules.decide(Access::Write, &entry.path);
        if !verdict.allowed {
            explain::file(self.assignment, Access::Write, &entry.path, verdict.rule);
            return Err(Errno::EACCES);
        }
        // By the name as it was written, which is what the socket will call itself. Should the path have changed by now,
        // our own Landlock ruleset still keeps the socket inside the mounts.
        fchdir(open(&caller.link_to(libc::AT_FDCWD), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)?;
        caller.lend_umask()?;
        if written.starts_with(b"/proc/") || written.starts_with(b"/dev/fd/") {
            // Its descriptors are not ours.
            sys::bind(socket, &[&address_of(&entry.directory), &b"/"[..], entry.name().as_encoded_bytes()].concat())?;
        } else {
            sys::bind(socket, address)?;
        }

        // Ours is not listening yet. One that is has been moved here from the host.
        let file = open_exact(&entry.directory, entry.name())?;
        let kind = getsockopt(socket, sockopt::SockType)? as i32;
        let probe = sys::connect(sys::socket(libc::AF_UNIX, kind | libc::SOCK_NONBLOCK, 0)?, &address_of(&file));
        // Datagram sockets exist only where Landlock closes the host's, and so has refused the probe for those.
        if probe == Err(Errno::ECONNREFUSED) || (kind == libc::SOCK_DGRAM && probe.is_ok()) {
            let stat = fstat(&file)?;
            self.unix.files.truncate(MAX_BOUND - 1);
            self.unix.files.push_front(((stat.st_dev, stat.st_ino), file));
        }
        Ok(())
    }

    /// The address to connect to, and the descriptor that it goes through.
    pub(super) fn unix_destination(
        &self,
        caller: &Caller,
        address: Vec<u8>,
    ) -> nix::Result<(Vec<u8>, Option<OwnedFd>)> {
        let written = match Address::of(&address) {
            Address::Path(written) => written,
            Address::Abstract(name) if !self.unix.abstract_names.contains(name) && !self.assignment.has_own_network => {
                if std::fs::read("/proc/net/unix").is_ok_and(|table| {
                    table.split(|&byte| byte == b'\n').any(|line| line.ends_with(&[b" @", name].concat()))
                }) {
                    explain::abstract_socket(self.assignment, name);
                }
                return Err(Errno::EPERM);
            }
            Address::Abstract(_) | Address::Unnamed => return Ok((address, None)),
        };
        let entry = caller.entry(caller.absolute_from(libc::AT_FDCWD, written)?, true)?;
        let file = open_exact(&entry.directory, entry.name())?;
        let stat = fstat(&file)?;
        let rules = &self.assignment.rules;
        let is_own = self.unix.files.iter().any(|(identity, _)| *identity == (stat.st_dev, stat.st_ino));
        if is_own || rules.decide(Access::Connect, &entry.path).allowed {
            return Ok((address_of(&file), Some(file)));
        }
        let is_covered = stat.st_mode & 0o7777 == 0;
        if stat.st_mode & libc::S_IFMT != libc::S_IFSOCK && !is_covered {
            return Err(Errno::ECONNREFUSED);
        }
        explain::file(self.assignment, Access::Connect, &entry.path, rules.closing(&entry.path));
        Err(Errno::EACCES)
    }
}
