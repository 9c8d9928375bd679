//! TCP and UDP. Under port rules, the ports decide. With the network closed and no namespace to close it, the run
//! listens on the host's loopback, and reaches only its own listeners, the proxy and the ports that the policy names.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{Shutdown, SockType, SockaddrStorage, getsockname, getsockopt, shutdown, sockopt};
use porta_exec::helper::{NAME_SERVER, NAME_SERVER_PREFIX};
use porta_plan::{Endpoint, Host, Network};

use super::{Sockets, accept, family_in};
use crate::{explain, sys};

/// Each of the run's listeners by port. An epoll set tells whether it still listens, without keeping it open.
#[derive(Default)]
pub struct Listeners(HashMap<u16, Vec<(SocketAddr, Epoll)>>);

impl Listeners {
    fn add(&mut self, socket: &OwnedFd, address: SocketAddr) -> nix::Result<()> {
        self.0.retain(|_, listeners| {
            listeners.retain(|(_, watch)| is_listening(watch));
            !listeners.is_empty()
        });
        let watch = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        watch.add(socket, EpollEvent::empty())?;
        self.0.entry(address.port()).or_default().push((address, watch));
        Ok(())
    }

    fn on(&self, port: u16) -> impl Iterator<Item = SocketAddr> {
        self.0.get(&port).into_iter().flatten().filter(|(_, watch)| is_listening(watch)).map(|(address, _)| *address)
    }
}

/// A socket leaves the set when it is closed, and hangs up when it is shut down.
fn is_listening(watch: &Epoll) -> bool {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", watch.0.as_raw_fd()));
    info.is_ok_and(|info| info.contains("tfd:"))
        && watch.wait(&mut [EpollEvent::new(EpollFlags::empty(), 0)], EpollTimeout::ZERO) == Ok(0)
}

impl Sockets<'_> {
    pub(super) fn shares_loopback(&self) -> bool {
        matches!(self.assignment.policy.network, Network::None | Network::Proxy(_)) && !self.assignment.has_own_network
    }

    pub(super) fn internet_destination(&self, socket: &OwnedFd, address: Vec<u8>) -> nix::Result<Vec<u8>> {
        // This only disconnects.
        if family_in(&address) == libc::AF_UNSPEC {
            return Ok(address);
        }
        let to = parse(&address)?;
        let allowed = match &self.assignment.policy.network {
            network @ Network::Ports { .. } if is_stream(socket) => {
                network.may_connect(&Endpoint { host: Host::Address(to.ip()), port: to.port() }).then_some(address)
            }
            // The C library connects these to every address of a name, only to sort them.
            Network::Ports { .. } => return (to.port() == Network::DNS_PORT).then_some(address).ok_or(Errno::EACCES),
            _ if self.shares_loopback() => {
                self.on_loopback(to).map(|ip| encode(ip, to.port(), family_in(&address))).transpose()?
            }
            _ => {
                self.note_unreachable(&address, false);
                Some(address)
            }
        };
        allowed.ok_or_else(|| {
            explain::connection(self.assignment, to);
            // As if the run had a loopback of its own, which is what a client that waits for its server expects.
            if self.shares_loopback() && is_local(to.ip()) { Errno::ECONNREFUSED } else { Errno::EACCES }
        })
    }

    fn on_loopback(&self, to: SocketAddr) -> Option<IpAddr> {
        is_local(to.ip()).then_some(())?;
        let is_named =
            matches!(&self.assignment.policy.network, Network::Proxy(proxy) if proxy.host_ports.contains(&to.port()));
        if (is_named && Host::Address(to.ip()).is_localhost()) || self.assignment.proxy == Some(to) {
            return Some(to.ip());
        }
        // To the very address that the run listens on: the host may have the same port on another.
        self.listeners.on(to.port()).map(|own| own.ip()).max_by_key(|&own| (own == to.ip(), own.is_ipv4()))
    }

    /// For `--why`, where it is the network namespace that refuses.
    pub(super) fn note_unreachable(&self, address: &[u8], is_bind: bool) {
        let is_named = |ip: IpAddr| matches!(ip, IpAddr::V4(ip) if (ip.to_bits() ^ NAME_SERVER.to_bits()) >> (32 - NAME_SERVER_PREFIX) == 0);
        if let Ok(to) = parse(address)
            && self.assignment.has_own_network
            && !is_bind
            && !is_local(to.ip())
            && !is_named(to.ip())
        {
            explain::connection(self.assignment, to);
        }
    }

    pub(super) fn bind_internet(&self, socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
        let network = &self.assignment.policy.network;
        if !matches!(network, Network::Ports { .. }) && !self.shares_loopback() {
            return sys::bind(socket, address);
        }
        let own = parse(address)?;
        match (network, own.ip()) {
            (Network::Ports { .. }, _)
                if if is_stream(socket) { network.may_bind(own.port()) } else { own.port() == 0 } =>
            {
                sys::bind(socket, address)
            }
            (Network::Ports { .. }, _) => {
                explain::listener(self.assignment, own.port());
                Err(Errno::EACCES)
            }
            (_, ip) if ip.is_loopback() => sys::bind(socket, address),
            (_, ip) if ip.is_unspecified() => bind_loopback(socket, own.port()),
            _ => Err(Errno::EADDRNOTAVAIL),
        }
    }

    pub(super) fn listen_internet(&mut self, socket: &OwnedFd, start: impl Fn() -> nix::Result<()>) -> nix::Result<()> {
        let shares_loopback = self.shares_loopback();
        if shares_loopback && local_address(socket)?.port() == 0 {
            bind_loopback(socket, 0)?;
        }
        let check = || match (local_address(socket)?, &self.assignment.policy.network) {
            (own, network @ Network::Ports { .. }) if !network.may_bind(own.port()) => {
                explain::listener(self.assignment, own.port());
                Err(Errno::EACCES)
            }
            (own, _) if shares_loopback && !own.ip().is_loopback() => Err(Errno::EACCES),
            (own, _) => Ok(own),
        };
        // Again afterwards, because listening binds a socket that has lost its port.
        check().and_then(|_| start())?;
        let mut note = |own| accept::check_kernel(own).and_then(|()| self.listeners.add(socket, own));
        let noted = check().and_then(|own| if shares_loopback { note(own) } else { Ok(()) });
        noted.inspect_err(|_| _ = shutdown(socket.as_raw_fd(), Shutdown::Both))
    }
}

fn is_stream(socket: &OwnedFd) -> bool {
    getsockopt(socket, sockopt::SockType) == Ok(SockType::Stream)
}

fn is_local(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}

/// In place of "every address".
fn bind_loopback(socket: &OwnedFd, port: u16) -> nix::Result<()> {
    let (ip, family): (IpAddr, _) = match getsockopt(socket, sockopt::Ipv6V6Only) {
        Ok(true) => (Ipv6Addr::LOCALHOST.into(), libc::AF_INET6),
        Ok(false) => (Ipv4Addr::LOCALHOST.into(), libc::AF_INET6),
        Err(_) => (Ipv4Addr::LOCALHOST.into(), libc::AF_INET),
    };
    sys::bind(socket, &encode(ip, port, family)?)
}

pub fn local_address(socket: &OwnedFd) -> nix::Result<SocketAddr> {
    let own = getsockname::<SockaddrStorage>(socket.as_raw_fd())?;
    let v6 = || own.as_sockaddr_in6().map(|own| SocketAddr::new(own.ip().to_canonical(), own.port()));
    own.as_sockaddr_in().map(|&own| own.into()).or_else(v6).ok_or(Errno::EAFNOSUPPORT)
}

pub fn parse(address: &[u8]) -> nix::Result<SocketAddr> {
    let ip = match family_in(address) {
        libc::AF_INET => address.get(4..).and_then(<[u8]>::first_chunk::<4>).map(|&octets| IpAddr::from(octets)),
        libc::AF_INET6 => {
            address.get(8..).and_then(<[u8]>::first_chunk::<16>).map(|&octets| IpAddr::from(octets).to_canonical())
        }
        _ => return Err(Errno::EAFNOSUPPORT),
    };
    ip.map(|ip| SocketAddr::new(ip, u16::from_be_bytes([address[2], address[3]]))).ok_or(Errno::EINVAL)
}

fn encode(ip: IpAddr, port: u16, family: i32) -> nix::Result<Vec<u8>> {
    let head = [(family as u16).to_ne_bytes(), port.to_be_bytes()].concat();
    let v6 = |ip: Ipv6Addr| [&head[..], &[0; 4], &ip.octets(), &[0; 4]].concat();
    match (ip, family) {
        (IpAddr::V4(ip), libc::AF_INET) => Ok([&head[..], &ip.octets(), &[0; 8]].concat()),
        (IpAddr::V4(ip), _) => Ok(v6(ip.to_ipv6_mapped())),
        (IpAddr::V6(ip), libc::AF_INET6) => Ok(v6(ip)),
        (IpAddr::V6(_), _) => Err(Errno::ECONNREFUSED),
    }
}
