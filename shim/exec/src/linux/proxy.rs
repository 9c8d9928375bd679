//! Starting `porta-proxy` outside the sandbox, and making its sockets inside.

use std::ffi::CString;
use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrStorage, sockopt};
use porta_plan::{Effect, EnvRule, Host, Printable, Proxy};

use super::brokering::Findings;
use super::helper::{self, FromProxy, Ready, Request, Setup, TrustFile};
use super::{channel, handover, processes};
use crate::report::{Denial, Remedy};
use crate::{Context, Run, report};

pub struct ProxyProcess {
    child: Child,
    /// Init has a copy, and does all the talking after the setup.
    pub socket: UnixStream,
    /// If so, it is left to deliver what the command sent last. Otherwise it is killed.
    pub has_served: bool,
}

impl ProxyProcess {
    /// It gets ready while the sandbox is being built.
    pub fn start(run: &Run, policy: &Proxy, has_own_network: bool) -> Result<Self, String> {
        let (roots, linux) = (&run.launch.roots, &run.plan.linux);
        let confinement = linux.proxy.clone().ok_or("the plan has proxy rules, but does not confine the proxy")?;
        // Made now, so that the launch finds it there to protect.
        let audit = policy.audit.as_ref().map(|place| report::open_for_writing(&roots.bind(place), "audit file", true));
        let audit = audit.transpose()?.map_or(Stdio::null(), Stdio::from);
        let (socket, theirs) = UnixStream::pair().context(|| "cannot make a socket pair")?;
        let program = handover::sibling("porta-proxy").context(|| "cannot find porta-proxy")?;
        let child = Command::new(&program).stdin(OwnedFd::from(theirs)).stdout(audit).spawn();
        let child = child.context(|| format!("cannot start {}", Printable(&program)))?;

        let writable = linux.mounts.iter().filter(|rule| rule.effect == Effect::Write);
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
        super::sys::kill(self.child.id().cast_signed(), libc::SIGCONT);
        let _ = self.child.wait();
    }
}

/// Serves the proxy until it is ready.
pub fn await_ready(proxy: &UnixStream, supervisor: &UnixStream) -> Result<Ready, String> {
    loop {
        // It may be waiting for a passphrase, and anything that the supervisor has to say now is a signal or its death.
        if processes::ready([proxy.as_fd(), supervisor.as_fd()], None) == [false, true]
            && channel::receive(supervisor).is_none_or(|forward: channel::Forward| {
                forward.signal != libc::SIGWINCH && forward.signal != libc::SIGCONT
            })
        {
            return Err("interrupted while the proxy was starting".into());
        }
        if processes::ready([proxy.as_fd()], Some(std::time::Duration::ZERO)) == [true]
            && let Some(started) =
                serve_one(proxy, &Findings::default()).ok_or("the proxy ended before it was ready")?
        {
            return started;
        }
    }
}

/// `None` if the proxy has gone. The inner value is its word that it has started.
pub fn serve_one(proxy: &UnixStream, findings: &Findings) -> Option<Option<Result<Ready, String>>> {
    match channel::receive(proxy)? {
        FromProxy::Request(request) => helper::answer(proxy, make_socket(&request)),
        FromProxy::Refused(to) => findings.note_denial(Denial {
            access: "connect".into(),
            target: to.to_string(),
            rule: "the proxy's rules do not allow it".into(),
            remedy: (!to.host.is_localhost() && matches!(to.host, Host::Name(_)))
                .then(|| Remedy::new("proxy-allow", to.as_rule())),
        }),
        FromProxy::Started(started) => return Some(Some(started)),
    }
    Some(None)
}

fn make_socket(request: &Request) -> nix::Result<OwnedFd> {
    let (Request::Listen(address) | Request::Datagrams(address) | Request::Stream(address)) = *request;
    let family = if matches!(address, SocketAddr::V4(_)) { AddressFamily::Inet } else { AddressFamily::Inet6 };
    let kind = if matches!(request, Request::Datagrams(_)) { SockType::Datagram } else { SockType::Stream };
    let made = socket::socket(family, kind, SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK, None)?;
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

/// With no mount of our own to put it on. The broker lets the command read it, and nothing else.
pub fn publish_on_host(file: &TrustFile) -> Result<PathBuf, String> {
    let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos();
    let path = PathBuf::from(format!("/dev/shm/porta-{}-{now}-{}", std::process::id(), file.name));
    let written = File::options()
        .write(true)
        .create_new(true)
        .mode(0o400)
        .open(&path)
        .and_then(|mut made| made.write_all(file.text.as_bytes()));
    written.context(|| format!("cannot write {}", path.display())).map(|()| path)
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
