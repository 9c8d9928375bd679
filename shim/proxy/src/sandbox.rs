//! The line to the sandbox's init, which makes sockets inside the network namespace for us.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use porta_exec::helper::{self, Ready, Request, Setup};
use porta_exec::refusals::Note;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};

pub struct Sandbox {
    socket: UnixStream,
    /// One request at a time, so that each answer goes to its asker.
    turn: Mutex<()>,
}

impl Sandbox {
    pub fn connect() -> Option<(Self, Setup)> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
        let setup = helper::receive_setup(&socket)?;
        Some((Self { socket, turn: Mutex::default() }, setup))
    }

    pub fn try_clone(&self) -> Option<Self> {
        Some(Self { socket: self.socket.try_clone().ok()?, turn: Mutex::default() })
    }

    pub fn report(&self, ready: Result<Ready, String>) {
        helper::report(&self.socket, ready);
    }

    pub fn note(&self, note: Note) {
        helper::note(&self.socket, note);
    }

    /// Blocks, for as long as init takes to make one socket.
    fn ask(&self, request: &Request) -> io::Result<OwnedFd> {
        let _turn = self.turn.lock();
        helper::ask(&self.socket, request)
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<TcpListener> {
        TcpListener::from_std(self.ask(&Request::Listen(address))?.into())
    }

    pub fn bind_datagrams(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.ask(&Request::Datagrams(address))?.into())
    }

    pub async fn connect_inside(&self, address: SocketAddr) -> io::Result<TcpStream> {
        TcpSocket::from_std_stream(self.ask(&Request::Stream(address))?.into()).connect(address).await
    }

    /// Returns when the run is over.
    pub async fn ended(&'static self) {
        // Only a hang-up ends the wait.
        let wait =
            || while poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLHUP)], PollTimeout::NONE).is_err() {};
        let _ = tokio::task::spawn_blocking(wait).await;
    }
}
