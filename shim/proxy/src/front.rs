//! The HTTP proxy that `HTTPS_PROXY` names.

use std::convert::Infallible;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use porta_plan::Endpoint;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream};

use crate::accept::{self, Slot};
use crate::audit::Decision;
use crate::intercept::{self, Body};
use crate::tunnel::Way;
use crate::{Refusal, Shared};

const MAX_SHOWN_CHARACTERS: usize = 300;

pub fn serve(shared: &'static Shared, listener: TcpListener) {
    accept::each(shared, listener, move |stream, slot, _| {
        let slot = Arc::new(slot);
        let service = service_fn(move |request| respond(shared, request, Arc::clone(&slot)));
        intercept::http1().serve_connection(TokioIo::new(stream), service).with_upgrades()
    });
}

async fn respond(
    shared: &'static Shared,
    request: Request<Incoming>,
    slot: Arc<Slot>,
) -> Result<Response<Body>, Infallible> {
    if !is_ours(shared, request.headers().get(PROXY_AUTHORIZATION)) {
        let reason = "this proxy serves one run; use HTTPS_PROXY as it was set".into();
        let mut response = Response::from(Refusal { status: StatusCode::PROXY_AUTHENTICATION_REQUIRED, reason });
        response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"porta\""));
        return Ok(response);
    }
    Ok(handle(shared, request, slot).await.unwrap_or_else(Response::from))
}

fn is_ours(shared: &Shared, authorization: Option<&HeaderValue>) -> bool {
    let given = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, login)| {
        scheme.eq_ignore_ascii_case("basic") && login.trim().as_bytes().ct_eq(shared.login.as_bytes()).into()
    })
}

async fn handle(
    shared: &'static Shared,
    request: Request<Incoming>,
    slot: Arc<Slot>,
) -> Result<Response<Body>, Refusal> {
    let is_connect = request.method() == Method::CONNECT;
    if !is_connect && request.uri().scheme_str() != Some("http") {
        return Err(Refusal::malformed("this is a proxy: send CONNECT, or a request for a whole http:// URL"));
    }
    let authority = request.uri().authority().map(|authority| authority.as_str()).unwrap_or_default();
    let endpoint = match Endpoint::parse(authority, (!is_connect).then_some(Endpoint::HTTP)) {
        Ok(endpoint) => endpoint,
        Err(fault) => {
            let shown: String = authority.chars().take(MAX_SHOWN_CHARACTERS).collect();
            shared.note_denial(&shown, fault, None);
            shared.audit.record(Decision::Deny, &shown, 0, fault).await?;
            return Err(Refusal::malformed(fault));
        }
    };
    let to = shared.admit(endpoint).await?;
    if !is_connect {
        if to.port == Endpoint::HTTPS {
            return Err(shared.refuse(&to, Refusal::by_policy("port 443 is for TLS")).await);
        }
        shared.record_allowed(&to).await?;
        return Ok(intercept::forward(shared, &to, false, request, slot).await);
    }
    let way = Way::open(shared, to).await?;
    let sending = shared.load.sending();
    tokio::spawn(async move {
        let parts = hyper::upgrade::on(request).await.ok()?.downcast::<TokioIo<TcpStream>>().ok()?;
        // A copy, so that hyper's whole buffer is not kept for as long as the tunnel lasts.
        let (client, early) = (parts.io.into_inner(), parts.read_buf.to_vec());
        drop(parts.read_buf);
        way.carry(shared, client, early, slot, sending).await;
        Some(())
    });
    Ok(Response::new(Body::default()))
}
