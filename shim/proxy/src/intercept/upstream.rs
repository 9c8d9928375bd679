//! Pooled connections to real servers. Each is opened through the gate, and verified.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::Incoming;
use hyper::{Request, Response, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use porta_plan::Endpoint;
use rustls::ClientConfig;
use tokio::net::TcpStream;

use crate::authority::cryptography;
use crate::{Refusal, Shared};

const MAX_IDLE_PER_HOST: usize = 32;

pub struct Clients {
    /// For clients that speak HTTP/1, and so may ask to upgrade.
    http1: Client<HttpsConnector<Gate>, Incoming>,
    either: Client<HttpsConnector<Gate>, Incoming>,
}

impl Clients {
    pub fn new(shared: &'static Shared) -> Self {
        let config = ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions();
        let config = config
            .expect("ring supports the default versions")
            .with_root_certificates(shared.interceptor.trust.store())
            .with_no_client_auth();
        let connector = || HttpsConnectorBuilder::new().with_tls_config(config.clone()).https_or_http().enable_http1();
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_max_idle_per_host(MAX_IDLE_PER_HOST);
        Self {
            http1: client.build(connector().wrap_connector(Gate(shared))),
            either: client.build(connector().enable_http2().wrap_connector(Gate(shared))),
        }
    }

    /// The error is `Ok` if the gate refused, and has recorded it already.
    pub async fn send(
        &self,
        request: Request<Incoming>,
        may_use_http2: bool,
    ) -> Result<Response<Incoming>, Result<Refusal, String>> {
        let client = if may_use_http2 { &self.either } else { &self.http1 };
        client.request(request).await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            let refusal = causes.clone().find_map(|cause| cause.downcast_ref::<Refusal>());
            refusal.cloned().ok_or_else(|| causes.last().map(ToString::to_string).unwrap_or_default())
        })
    }
}

#[derive(Clone)]
struct Gate(&'static Shared);

impl tower_service::Service<Uri> for Gate {
    type Response = TokioIo<TcpStream>;
    type Error = Refusal;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Refusal>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let shared = self.0;
        Box::pin(async move {
            let usual_port = if uri.scheme_str() == Some("https") { Endpoint::HTTPS } else { Endpoint::HTTP };
            let authority = uri.authority().map(|authority| authority.as_str()).unwrap_or_default();
            let to = shared.admit(Endpoint::parse(authority, Some(usual_port)).map_err(Refusal::malformed)?).await?;
            shared.open(&to, true).await.map(TokioIo::new)
        })
    }
}
