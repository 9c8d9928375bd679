//! Connections that are read as HTTP. For a credential's host, TLS ends here and starts again towards the real server.

mod body;
mod exchange;
mod scrub;
mod substitute;
mod upstream;
mod websocket;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, OnceLock};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use porta_plan::{Endpoint, Host};
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::accept::Slot;
use crate::authority::{Authority, Trust};
use crate::gate::Admitted;
use crate::greeting::check_name;
use crate::secrets::Secret;
use crate::tunnel::HANDSHAKE_PATIENCE;
use crate::{Refusal, Shared};
pub use body::Body;
pub use exchange::forward;

const MAX_HEAD_BYTES: usize = 128 << 10;
const MAX_CERTIFICATES: usize = 1024;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// What is built on first use costs a run that makes no request nothing.
pub struct Interceptor {
    secrets: Vec<Secret>,
    authority: Option<Authority>,
    trust: Trust,
    certificates: Mutex<HashMap<Host, Arc<ServerConfig>>>,
    clients: OnceLock<upstream::Clients>,
    forms: OnceLock<Arc<scrub::Forms>>,
}

impl Interceptor {
    pub fn new(secrets: Vec<Secret>, authority: Option<Authority>, trust: Trust) -> Self {
        Self {
            secrets,
            authority,
            trust,
            certificates: Mutex::default(),
            clients: OnceLock::new(),
            forms: OnceLock::new(),
        }
    }

    pub fn is_bound(&self, to: &Endpoint) -> bool {
        self.secrets.iter().flat_map(|secret| &secret.bindings).any(|binding| binding.host.covers(to))
    }

    fn certificate(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        let mut made = self.certificates.lock().ok()?;
        if !made.contains_key(host) {
            if made.len() == MAX_CERTIFICATES {
                made.clear();
            }
            made.insert(host.clone(), self.authority.as_ref()?.impersonate(host).ok()?);
        }
        made.get(host).cloned()
    }
}

pub fn http1() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HANDSHAKE_PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    builder.half_close(true).auto_date_header(false);
    builder
}

pub async fn serve(
    shared: &'static Shared,
    to: Admitted,
    client: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    slot: Arc<Slot>,
) {
    let is_tls = to.port != Endpoint::HTTP;
    let to = Arc::new(to);
    let target = Arc::clone(&to);
    let service = service_fn(move |request| {
        let (to, slot) = (Arc::clone(&target), Arc::clone(&slot));
        async move { Ok::<_, Infallible>(forward(shared, &to, is_tls, request, slot).await) }
    });
    if !is_tls {
        return drop(http1().serve_connection(TokioIo::new(client), service).with_upgrades().await);
    }
    let client = match timeout(HANDSHAKE_PATIENCE, shake_hands(shared, &to, client)).await {
        Ok(Ok(client)) => client,
        Ok(Err(Some(refusal))) => return drop(shared.refuse(&to, refusal).await),
        Ok(Err(None)) | Err(_) => return,
    };
    if client.get_ref().1.alpn_protocol() == Some(b"h2") {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.auto_date_header(false).max_header_list_size(MAX_HEAD_BYTES as u32);
        let _ = builder.serve_connection(TokioIo::new(client), service).await;
    } else {
        let _ = http1().serve_connection(TokioIo::new(client), service).with_upgrades().await;
    }
}

/// An error with no refusal is a client that left without a word.
async fn shake_hands<S: Stream>(shared: &Shared, to: &Endpoint, client: S) -> Result<TlsStream<S>, Option<Refusal>> {
    let greeting = LazyConfigAcceptor::new(Acceptor::default(), client).await.map_err(|error| {
        (error.kind() == std::io::ErrorKind::InvalidData)
            .then(|| Refusal::malformed("a credential's host speaks only TLS"))
    })?;
    check_name(greeting.client_hello().server_name(), to)?;
    let config =
        shared.interceptor.certificate(&to.host).ok_or_else(|| Refusal::unreachable("cannot make its certificate"))?;
    greeting.into_stream(config).await.map_err(|error| {
        Some(Refusal::unreachable(format!(
            "the command broke off TLS ({error}); it must trust the CA in SSL_CERT_FILE"
        )))
    })
}
