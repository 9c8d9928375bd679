//! Entering the namespaces as oneself.

use std::fs;

use nix::sched::CloneFlags;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{Gid, Uid, getegid, geteuid};
use porta_plan::linux::Namespace;

use super::sys;
use crate::Context;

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
            let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None);
            socket.and_then(sys::bring_up_loopback).context(|| "cannot bring up loopback")?;
        }
        Ok(())
    }
}
