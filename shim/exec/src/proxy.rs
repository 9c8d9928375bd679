//! Starting `porta-proxy` outside the sandbox, and making its sockets inside.

use std::ffi::CString;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt};
use porta_plan::{Effect, EnvRule, Printable, Proxy};

use crate::helper::{self, FromProxy, Ready, Request, Setup, TrustFile};
use crate::platform::Confinement;
use crate::refusals::Note;
use crate::{Context, Run, channel, handover, report};

pub const ENDED_EARLY: &str = "the proxy ended before it was ready";
pub const HAS_ENDED: &str = "the proxy has ended, so the network is closed";
pub const ENDED_FIRST: &str = "the proxy ended before the command did, which closed the network";

pub struct ProxyProcess {
    child: Child,
    /// On Linux, init has a copy, and does all the talking after the setup.
    pub socket: UnixStream,
    /// If so, it is left to deliver what the command sent last. Otherwise it is killed.
    pub has_served: bool,
}

impl ProxyProcess {
    /// It gets ready while the sandbox is being built.
    pub fn start(
        run: &Run,
        policy: &Proxy,
        confinement: Option<&Confinement>,
        has_own_network: bool,
    ) -> Result<Self, String> {
        let roots = &run.launch.roots;
        let confinement = confinement.cloned().ok_or("the plan has proxy rules, but does not confine the proxy")?;
        // Made now, so that the launch finds it there to protect.
        let audit = policy.audit.as_ref().map(|place| report::open_for_writing(&roots.bind(place), "audit file", true));
        let audit = audit.transpose()?.map_or(Stdio::null(), Stdio::from);
        let (socket, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let program = handover::sibling("porta-proxy").context(|| "cannot find porta-proxy")?;
        let child = Command::new(&program).stdin(OwnedFd::from(theirs)).stdout(audit).spawn();
        let child = child.context(|| format!("cannot start {}", Printable(&program)))?;

        let writable = run.plan.lowering.files().iter().filter(|rule| rule.effect == Effect::Write);
        let writable = writable.map(|rule| roots.bind(&rule.place).into()).collect();
        channel::send(
            &socket,
            &Setup { policy: policy.clone(), roots: roots.clone(), confinement, writable, has_own_network },
        );
        Ok(Self { child, socket, has_served: false })
    }
}

impl Drop for ProxyProcess {
    fn drop(&mut self) {
        let _ = if self.has_served { self.socket.shutdown(Shutdown::Both) } else { self.child.kill() };
        crate::sys::kill(self.child.id().cast_signed(), libc::SIGCONT);
        let _ = self.child.wait();
    }
}

/// `None` if the proxy has gone. The inner value is its word that it has started.
pub fn serve_one(proxy: &UnixStream, note: impl FnOnce(Note)) -> Option<Option<Result<Ready, String>>> {
    match channel::receive(proxy)? {
        FromProxy::Request(request) => helper::answer(proxy, make_socket(&request)),
        FromProxy::Note(noted) => note(noted),
        FromProxy::Started(started) => return Some(Some(started)),
    }
    Some(None)
}

fn make_socket(request: &Request) -> nix::Result<OwnedFd> {
    let (Request::Listen(address) | Request::Datagrams(address) | Request::Stream(address)) = *request;
    let family = if matches!(address, SocketAddr::V4(_)) { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let kind = if matches!(request, Request::Datagrams(_)) { SockType::Datagram } else { SockType::Stream };
    let made = socket::socket(family, kind, SockFlag::empty(), None)?;
    fcntl(&made, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let bind = || socket::bind(made.as_raw_fd(), &SockaddrStorage::from(address));
    match request {
        Request::Listen(_) => socket::setsockopt(&made, sockopt::ReuseAddr, &true)
            .and_then(|()| bind())
            .and_then(|()| socket::listen(&made, Backlog::MAXCONN))?,
        Request::Datagrams(_) => bind()?,
        Request::Stream(_) => {}
    }
    Ok(made)
}

/// Where the proxy listens, if it does.
pub fn address(ready: &Ready) -> Option<SocketAddr> {
    ready.variables.iter().find(|(name, _)| name == "HTTPS_PROXY")?.1.rsplit('@').next()?.parse().ok()
}

/// The command's environment with the proxy's variables in it. Only a value that the policy spells out beats them.
pub fn environment(
    run: &Run,
    ready: Ready,
    mut publish: impl FnMut(&TrustFile) -> Result<PathBuf, String>,
) -> Result<Vec<CString>, String> {
    let mut variables = ready.variables;
    for file in &ready.files {
        let path = publish(file)?.to_string_lossy().into_owned();
        variables.extend(file.variables.iter().map(|name| (name.clone(), path.clone())));
    }
    let is_set = |wanted: &str| {
        run.plan.policy.env.iter().any(|rule| matches!(rule, EnvRule::Set { name, .. } if name == wanted))
    };
    variables.retain(|(name, _)| !is_set(name));
    let is_replaced =
        |old: &CString| variables.iter().any(|(name, _)| old.as_bytes().starts_with(format!("{name}=").as_bytes()));
    let added = variables.iter().filter_map(|(name, value)| CString::new(format!("{name}={value}")).ok());
    Ok(run.env.iter().filter(|old| !is_replaced(old)).cloned().chain(added).collect())
}
