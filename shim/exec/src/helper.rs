//! What `porta-exec` and `porta-proxy` say to each other. The proxy's stdin is a socket, and its stdout the audit file.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use porta_plan::{Proxy, RawPath, Roots};
use serde::{Deserialize, Serialize};

use crate::platform::Confinement;
pub use crate::platform::{confine_helper as confine, shield_helper as shield};
use crate::refusals::Note;
use crate::{channel, sys};

/// The stub resolver's address inside the sandbox. The rest of its range, which RFC 2544 keeps off the internet, is
/// for the names that it answers.
pub const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const NAME_SERVER_PREFIX: u32 = 15;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub policy: Proxy,
    pub roots: Roots,
    pub confinement: Confinement,
    /// Where a sandboxed run can write.
    pub writable: Vec<RawPath>,
    pub has_own_network: bool,
}

/// For a non-blocking socket in the sandbox's network namespace.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Listen(SocketAddr),
    Datagrams(SocketAddr),
    /// Not yet connected to the address.
    Stream(SocketAddr),
}

/// What the command needs in order to use the proxy.
#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub variables: Vec<(String, String)>,
    pub files: Vec<TrustFile>,
}

#[derive(Serialize, Deserialize)]
pub struct TrustFile {
    pub name: String,
    pub text: String,
    /// Each is set to the file's path.
    pub variables: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromProxy<R> {
    Request(R),
    Note(Note),
    Started(Result<Ready, String>),
}

pub fn receive_setup(socket: &UnixStream) -> Option<Setup> {
    socket.local_addr().ok()?;
    channel::receive(socket)
}

pub fn report(socket: &UnixStream, started: Result<Ready, String>) {
    channel::send(socket, &FromProxy::<Request>::Started(started));
}

pub fn note(socket: &UnixStream, note: Note) {
    channel::send(socket, &FromProxy::<Request>::Note(note));
}

pub fn ask(socket: &UnixStream, request: &Request) -> io::Result<OwnedFd> {
    channel::send(socket, &FromProxy::Request(request));
    let mut errno = [0];
    let fd = sys::receive_descriptor(socket, IoSliceMut::new(&mut errno))?;
    fd.ok_or_else(|| {
        if errno == [0] { io::ErrorKind::UnexpectedEof.into() } else { io::Error::from_raw_os_error(errno[0].into()) }
    })
}

/// One byte, the errno, and with it the socket if that is 0.
pub(crate) fn answer(socket: &UnixStream, made: nix::Result<OwnedFd>) {
    let (errno, fds) =
        ([made.as_ref().map_or_else(|&errno| errno as u8, |_| 0)], Vec::from_iter(made.iter().map(AsRawFd::as_raw_fd)));
    let rights = Vec::from_iter((!fds.is_empty()).then_some(ControlMessage::ScmRights(&fds)));
    let _ = sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&errno)], &rights, MsgFlags::empty(), None);
}
