//! Calls on sockets, made by the broker so that neither address nor socket can be swapped.

mod accept;
mod copies;
mod internet;
mod unix;

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, Backlog, SockaddrLike, SockaddrStorage, getpeername, getsockname, listen};
use porta_exec::brokering::Assignment;

use crate::caller::Caller;
use crate::{Answer, Reply, blocking, done, sys};

const TIDY_EVERY_MS: u8 = 20;

pub struct Sockets<'a> {
    assignment: &'a Assignment,
    copies: copies::Copies,
    unix: unix::Own,
    listeners: internet::Listeners,
    clients: accept::Clients,
}

impl<'a> Sockets<'a> {
    pub fn new(assignment: &'a Assignment) -> Self {
        Self {
            assignment,
            copies: copies::Copies::new(),
            unix: unix::Own::default(),
            listeners: internet::Listeners::default(),
            clients: accept::Clients::default(),
        }
    }

    /// `None` if the call is not one of these.
    pub fn answer(&mut self, caller: &Caller) -> Option<Answer> {
        Some(match caller.syscall {
            libc::SYS_socket if caller.int(0) != libc::AF_UNIX && !self.assignment.duties.network => {
                Ok(Reply::Continue)
            }
            libc::SYS_socket => self.copies.create(caller),
            libc::SYS_listen => self.listen(caller),
            libc::SYS_accept | libc::SYS_accept4 => self.accept(caller),
            libc::SYS_bind | libc::SYS_connect => self.bind_or_connect(caller),
            _ => return None,
        })
    }

    /// Until `calls` has one waiting, closes the listeners that only we still hold.
    pub fn tidy_while_idle(&mut self, calls: impl AsFd) {
        let is_idle = || poll(&mut [PollFd::new(calls.as_fd(), PollFlags::POLLIN)], TIDY_EVERY_MS) == Ok(0);
        while self.copies.holds_listeners() && is_idle() {
            self.copies.forget_closed_listeners();
        }
    }

    fn bind_or_connect(&mut self, caller: &Caller) -> Answer {
        let length = usize::try_from(caller.int(2))
            .ok()
            .filter(|length| (2..=size_of::<libc::sockaddr_storage>()).contains(length));
        let address = caller.bytes(caller.arguments[1], length.ok_or(Errno::EINVAL)?)?;
        let is_bind = caller.syscall == libc::SYS_bind;
        if family_in(&address) != libc::AF_UNIX && !self.assignment.duties.network {
            // The kernel's own rules hold whatever the call turns out to be.
            self.note_unreachable(&address, is_bind);
            return Ok(Reply::Continue);
        }
        // We let go of a socket once it is connected or listening.
        let socket = self
            .copies
            .get(caller)
            .map_err(|errno| errno.unwrap_or(if is_bind { Errno::EINVAL } else { Errno::EISCONN }))?;
        if is_bind {
            return done(self.bind(caller, &socket, &address).or_else(|errno| match errno {
                // By a socket that the command has closed, and only we still hold.
                Errno::EADDRINUSE if self.copies.forget_closed() => self.bind(caller, &socket, &address),
                _ => Err(errno),
            }));
        }
        self.copies.forget_closed_listeners();
        if self.shares_loopback() {
            self.clients.add(&socket)?;
        }
        let (address, pinned) = match family_of(&socket)? {
            AddressFamily::Unix => self.unix_destination(caller, address)?,
            AddressFamily::Inet | AddressFamily::Inet6 => (self.internet_destination(&socket, address)?, None),
            _ => (address, None),
        };
        let release = self.copies.releaser(&socket);
        now_or_later(socket, move |socket| {
            let connected = sys::connect(&socket, &address);
            match (connected, release) {
                (Ok(()), Some(release)) => release(),
                // Until the handshake has worked, the command may ask again how it went.
                (Err(Errno::EINPROGRESS), Some(release)) => {
                    drop(blocking::spawn(move || becomes_connected(&socket).then(release)))
                }
                _ => {}
            }
            drop(pinned);
            done(connected)
        })
    }

    fn bind(&mut self, caller: &Caller, socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
        match family_of(socket)? {
            AddressFamily::Unix => self.bind_unix(caller, socket, address),
            AddressFamily::Inet | AddressFamily::Inet6 => self.bind_internet(socket, address),
            _ => sys::bind(socket, address),
        }
    }

    fn listen(&mut self, caller: &Caller) -> Answer {
        let socket = match self.copies.get(caller) {
            Ok(socket) => socket,
            Err(None) if !self.assignment.duties.network => return Ok(Reply::Continue),
            // It is connected or listening already.
            Err(None) => return Ok(Reply::Done),
            Err(Some(errno)) => return Err(errno),
        };
        let start = || listen(&socket, Backlog::new(caller.int(1)).unwrap_or(Backlog::MAXCONN));
        match family_of(&socket)? {
            AddressFamily::Inet | AddressFamily::Inet6 => self.listen_internet(&socket, start)?,
            _ => start()?,
        }
        if self.shares_loopback() {
            self.copies.keep_listener(caller, &socket)?;
        } else if let Some(release) = self.copies.releaser(&socket) {
            release();
        }
        Ok(Reply::Done)
    }
}

fn now_or_later(socket: OwnedFd, work: impl FnOnce(OwnedFd) -> Answer + Send + 'static) -> Answer {
    let blocks = fcntl(&socket, FcntlArg::F_GETFL)? & libc::O_NONBLOCK == 0;
    if blocks { Ok(Reply::Later(Box::new(|| work(socket)))) } else { work(socket) }
}

fn becomes_connected(socket: &OwnedFd) -> bool {
    let _ = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
    getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok()
}

fn family_in(address: &[u8]) -> i32 {
    address.first_chunk().map_or(libc::AF_UNSPEC, |&family| u16::from_ne_bytes(family).into())
}

/// From the socket itself, whatever the address claims.
fn family_of(socket: &OwnedFd) -> nix::Result<AddressFamily> {
    getsockname::<SockaddrStorage>(socket.as_raw_fd())?.family().ok_or(Errno::EAFNOSUPPORT)
}
