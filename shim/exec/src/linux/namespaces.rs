//! Entering the namespaces as oneself.

use std::fs;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use nix::sched::CloneFlags;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{Gid, Uid, getegid, geteuid};
use porta_plan::linux::Namespace;

use super::sys;
use crate::Context;
use crate::helper::{NAME_SERVER, NAME_SERVER_PREFIX};

pub fn flags(namespaces: &[Namespace]) -> CloneFlags {
    let flag = |namespace: &Namespace| match namespace {
        Namespace::User => CloneFlags::CLONE_NEWUSER,
        Namespace::Mount => CloneFlags::CLONE_NEWNS,
        Namespace::Pid => CloneFlags::CLONE_NEWPID,
        Namespace::Ipc => CloneFlags::CLONE_NEWIPC,
        Namespace::Network => CloneFlags::CLONE_NEWNET,
    };
    // Mounting, and killing everything in sight, must never happen outside these.
    namespaces.iter().chain(&[Namespace::User, Namespace::Mount, Namespace::Pid]).map(flag).collect()
}

/// Taken outside, because inside we are nobody until it is mapped.
#[derive(Clone, Copy)]
pub struct Identity(Uid, Gid);

impl Identity {
    pub fn current() -> Self {
        Self(geteuid(), getegid())
    }

    /// The first thing that a process in new `namespaces` does.
    pub fn enter(self, namespaces: &[Namespace]) -> Result<(), String> {
        let Self(uid, gid) = self;
        for (file, text) in [
            ("/proc/self/uid_map", format!("{uid} {uid} 1")),
            ("/proc/self/setgroups", "deny".into()),
            ("/proc/self/gid_map", format!("{gid} {gid} 1")),
        ] {
            fs::write(file, text).context(|| format!("cannot write {file}"))?;
        }
        if namespaces.contains(&Namespace::Network) {
            bring_up_loopback().context(|| "cannot bring up loopback")?;
        }
        Ok(())
    }
}

fn bring_up_loopback() -> nix::Result<()> {
    let mut flags = [0; 16];
    flags[..2].copy_from_slice(&(libc::IFF_UP as u16).to_ne_bytes());
    sys::set_interface(any_socket()?, "lo", libc::SIOCSIFFLAGS, flags)
}

/// On loopback, a whole range is local once one address of it is.
pub fn add_name_server_range() -> nix::Result<()> {
    let socket = any_socket()?;
    let netmask = Ipv4Addr::from_bits(u32::MAX << (32 - NAME_SERVER_PREFIX));
    [(libc::SIOCSIFADDR, NAME_SERVER), (libc::SIOCSIFNETMASK, netmask)].into_iter().try_for_each(
        |(request, address)| {
            let mut sockaddr = [0; 16];
            sockaddr[..2].copy_from_slice(&(libc::AF_INET as u16).to_ne_bytes());
            sockaddr[4..8].copy_from_slice(&address.octets());
            sys::set_interface(&socket, "lo:proxy", request, sockaddr)
        },
    )
}

fn any_socket() -> nix::Result<OwnedFd> {
    socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)
}
