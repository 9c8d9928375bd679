//! From a host to a TCP connection: directly, at an address that the user gave, or through the host's own proxy.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::Matcher;
use porta_plan::{Endpoint, Host, Proxy, why_guarded};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::{Refusal, own_addresses};

const PATIENCE: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_REPLY_BYTES: usize = 16 << 10;

pub struct Dialler {
    upstream: Matcher,
}

/// Holds only addresses that were checked, or that the user chose.
pub enum Route {
    Direct(Vec<SocketAddr>),
    Through { proxy: hyper::Uri, login: Option<HeaderValue>, to: Endpoint },
}

impl Dialler {
    pub fn from_environment() -> Self {
        Self { upstream: Matcher::from_env() }
    }

    pub async fn route(&self, policy: &Proxy, to: &Endpoint) -> Result<Route, Refusal> {
        if let Some(address) = policy.resolved(to) {
            return Ok(Route::Direct(vec![address]));
        }
        let looked_up = to.clone();
        let addresses = spawn_blocking(move || checked_addresses(&looked_up)).await.map_err(Refusal::unreachable)??;
        let scheme = if to.port == Endpoint::HTTP { "http" } else { "https" };
        let upstream = format!("{scheme}://{to}").parse().ok().and_then(|uri| self.upstream.intercept(&uri));
        match upstream {
            // Behind a company's proxy, outside names often do not resolve here at all.
            Some(upstream) => Ok(Route::Through {
                proxy: upstream.uri().clone(),
                login: upstream.basic_auth().cloned(),
                to: to.clone(),
            }),
            None => addresses.map(Route::Direct).map_err(Refusal::unreachable),
        }
    }
}

/// Resolves once. The inner error is a name that does not resolve.
fn checked_addresses(to: &Endpoint) -> Result<io::Result<Vec<SocketAddr>>, Refusal> {
    let addresses = match &to.host {
        Host::Address(address) => Ok(vec![SocketAddr::new(*address, to.port)]),
        Host::Name(name) => std::net::ToSocketAddrs::to_socket_addrs(&(name.as_str(), to.port)).map(Vec::from_iter),
    };
    let own = own_addresses::including(addresses.iter().flatten().map(SocketAddr::ip))
        .map_err(|error| Refusal::unreachable(format!("cannot list this host's addresses: {error}")))?;
    for address in addresses.iter().flatten().map(SocketAddr::ip) {
        if let Some(kind) = why_guarded(address, &own) {
            let remedy = "to mean that, use --proxy-resolve or --allow-net localhost:PORT";
            return Err(Refusal::by_policy(format!("its address {address} is {kind}; {remedy}")));
        }
    }
    Ok(addresses)
}

impl Route {
    pub async fn dial(self) -> io::Result<TcpStream> {
        let connect = async {
            match self {
                Self::Direct(addresses) => first_to_answer(addresses).await,
                Self::Through { proxy, login, to } => through(&proxy, login, &to).await,
            }
        };
        timeout(PATIENCE, connect).await?
    }
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let connect =
        |address| async move { TcpStream::connect(address).await.inspect(|stream| _ = stream.set_nodelay(true)) };
    if let [only] = addresses[..] {
        return connect(only).await;
    }
    let (mut waiting, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut last_error = io::Error::other("it has no address");
    loop {
        attempts.extend(waiting.next().map(connect));
        tokio::select! {
            ended = attempts.join_next() => match ended.transpose()? {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

async fn through(proxy: &hyper::Uri, login: Option<HeaderValue>, to: &Endpoint) -> io::Result<TcpStream> {
    let Some(host) = proxy.host().filter(|_| proxy.scheme_str() == Some("http")) else {
        return Err(io::Error::other("the proxy in your environment is not an http:// one"));
    };
    let addresses = lookup_host(format!("{host}:{}", proxy.port_u16().unwrap_or(Endpoint::HTTP))).await?;
    let mut stream = first_to_answer(addresses.collect()).await?;
    let login = login.map(|login| format!("Proxy-Authorization: {}\r\n", login.to_str().unwrap_or_default()));
    stream
        .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{}\r\n", login.unwrap_or_default()).as_bytes())
        .await?;
    // A byte at a time, because what follows the reply may be the server's greeting.
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    match reply.get(9..12) {
        Some([b'2', ..]) if reply.len() < MAX_REPLY_BYTES => Ok(stream),
        status => Err(io::Error::other(format!("your proxy answered {}", status.unwrap_or_default().escape_ascii()))),
    }
}
