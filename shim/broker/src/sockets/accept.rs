//! `accept`, where the run listens on the host's loopback. Any program of the host can connect there, so we take each
//! connection ourselves, and pass on only those that the run made or that came to a published port.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, setsockopt, sockopt};
use nix::unistd::{read, write};
use porta_plan::Network;

use super::internet::{local_address, parse};
use super::{Sockets, family_of, now_or_later};
use crate::caller::Caller;
use crate::{Answer, Reply, sys};

/// Past this, the oldest connection that nobody has accepted counts as the host's.
const MAX_WAITING: usize = 1 << 16;

/// The run's sockets that have connected, by the kernel's cookie for each. A port could pass to the host; that cannot.
#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<BTreeSet<u64>>>);

impl Clients {
    pub fn add(&self, socket: &OwnedFd) -> nix::Result<()> {
        let mut cookies = self.0.lock().map_err(|_| Errno::EIO)?;
        if cookies.len() == MAX_WAITING {
            cookies.pop_first();
        }
        cookies.insert(sys::cookie(socket)?);
        Ok(())
    }

    fn take(&self, own: SocketAddr, peer: SocketAddr) -> bool {
        cookie_at(own, peer).is_some_and(|cookie| self.0.lock().is_ok_and(|mut cookies| cookies.remove(&cookie)))
    }
}

impl Sockets<'_> {
    pub(super) fn accept(&mut self, caller: &Caller) -> Answer {
        let listener = self.copies.get(caller).map_err(|errno| errno.unwrap_or(Errno::EINVAL))?;
        let flags = if caller.syscall == libc::SYS_accept4 { caller.int(3) } else { 0 };
        let network = &self.assignment.policy.network;
        let is_open_to_all = family_of(&listener)? == AddressFamily::Unix
            || (matches!(network, Network::Proxy(_)) && network.may_bind(local_address(&listener)?.port()));
        let (caller, clients) = (caller.clone(), self.clients.clone());
        now_or_later(listener, move |listener| {
            loop {
                let (file, peer) = sys::accept(&listener, flags)?;
                if is_open_to_all || clients.take(parse(&peer)?, local_address(&file)?) {
                    give_address(&caller, &peer)?;
                    return Ok(Reply::Descriptor { file, closes_on_exec: flags & libc::SOCK_CLOEXEC != 0 });
                }
                // A reset, as from a port on which nothing listens.
                setsockopt(&file, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 0 })?;
            }
        })
    }
}

fn give_address(caller: &Caller, address: &[u8]) -> nix::Result<()> {
    let [_, to, length_at, ..] = caller.arguments;
    if to == 0 {
        return Ok(());
    }
    let room = caller.bytes(length_at, 4)?.first_chunk().map_or(0, |&room| i32::from_ne_bytes(room));
    let room = usize::try_from(room).map_err(|_| Errno::EINVAL)?;
    caller.write(to, &address[..room.min(address.len())])?;
    caller.write(length_at, &(address.len() as u32).to_ne_bytes())
}

/// Fails on a kernel that cannot say whose a connection is, where no connection could be passed on.
pub fn check_kernel(listening_on: SocketAddr) -> nix::Result<()> {
    cookie_at(listening_on, SocketAddr::new(listening_on.ip(), 0)).map(drop).ok_or_else(|| {
        porta_exec::say("without namespaces, listening on a closed network needs a kernel with tcp_diag");
        Errno::EACCES
    })
}

/// Of the TCP socket with these two ends, even if it has been closed. The layouts are those of sock_diag(7).
fn cookie_at(own: SocketAddr, peer: SocketAddr) -> Option<u64> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_BYTES: u32 = 72;
    const COOKIE_AT: usize = 60;
    let family = if own.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let padded = |end: SocketAddr| match end.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (sequence_and_sender, any_state, any_interface, any_cookie) = ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    let request: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &own.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &padded(own),
        &padded(peer),
        &any_interface,
        &any_cookie,
    ];
    let kernel = sys::socket(libc::AF_NETLINK, libc::SOCK_RAW | libc::SOCK_NONBLOCK, libc::NETLINK_SOCK_DIAG).ok()?;
    let mut reply = [0; 128];
    write(&kernel, &request.concat()).and_then(|_| read(&kernel, &mut reply)).ok()?;
    let cookie = reply[COOKIE_AT..].first_chunk().filter(|_| reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes())?;
    Some(u64::from_le_bytes(*cookie))
}
