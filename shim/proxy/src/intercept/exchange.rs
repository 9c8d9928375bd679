//! One request and its response.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use porta_plan::Endpoint;

use super::body::{Body, Decoder};
use super::scrub::Forms;
use super::upstream::Clients;
use super::{substitute, websocket};
use crate::accept::Slot;
use crate::audit::Decision;
use crate::gate::Admitted;
use crate::{Refusal, Shared};

/// A body that is known to be no longer than this is read whole, so that it keeps a Content-Length.
const SMALL_BODY_BYTES: u64 = 16 << 10;

pub async fn forward(
    shared: &'static Shared,
    to: &Admitted,
    is_tls: bool,
    request: Request<Incoming>,
    slot: Arc<Slot>,
) -> Response<Body> {
    match exchange(shared, to, is_tls, request, slot).await {
        Ok(response) => response,
        Err(Stop::Recorded(refusal)) => refusal.into(),
        Err(Stop::New(refusal)) => shared.refuse(to, refusal).await.into(),
    }
}

enum Stop {
    New(Refusal),
    /// Or not to be recorded at all, as a flood is not.
    Recorded(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::New(refusal)
    }
}

async fn exchange(
    shared: &'static Shared,
    to: &Admitted,
    is_tls: bool,
    mut request: Request<Incoming>,
    slot: Arc<Slot>,
) -> Result<Response<Body>, Stop> {
    let interceptor = &shared.interceptor;
    // Real values go only over TLS, so only there can they come back.
    let secrets = if is_tls { &interceptor.secrets[..] } else { &[] };
    let is_http2 = request.version() == Version::HTTP_2;
    // Each stream of a connection may need a connection of its own to the server.
    let stream_slot = is_http2.then(|| shared.load.slot()).transpose().map_err(Stop::Recorded)?;
    let wants_websocket =
        request.headers().get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let client_upgrade = wants_websocket.then(|| hyper::upgrade::on(&mut request));

    let (mut head, body) = request.into_parts();
    let usual_port = if is_tls { Endpoint::HTTPS } else { Endpoint::HTTP };
    check_host(&head, to, usual_port)?;
    let mut target = head.uri.path_and_query().map_or("/", |target| target.as_str()).to_owned();
    let sent = substitute::in_request(secrets, to, &mut target, &mut head.headers)?;
    for name in &sent.names {
        let reason = format!("the credential {name}");
        shared.audit.record(Decision::Substitute, &to.host.bare(), to.port, &reason).await.map_err(Stop::Recorded)?;
    }
    let authority = if to.port == usual_port { to.host.to_string() } else { to.to_string() };
    let uri = Uri::builder().scheme(if is_tls { "https" } else { "http" }).authority(authority).path_and_query(target);
    head.uri = uri.build().map_err(|_| Refusal::malformed("the request's target is not a path"))?;
    prepare_request(&mut head, wants_websocket, is_tls)?;

    let usual = || interceptor.forms.get_or_init(|| Arc::new(Forms::of(secrets, &[]))).clone();
    let forms = match (is_tls, sent.logins.is_empty()) {
        (true, true) => usual(),
        _ => Arc::new(Forms::of(secrets, &sent.logins)),
    };
    let clients = interceptor.clients.get_or_init(|| Clients::new(shared));
    let mut response = clients.send(Request::from_parts(head, body), is_http2).await.map_err(|error| match error {
        Ok(refusal) => Stop::Recorded(refusal),
        Err(cause) => Stop::New(Refusal::unreachable(String::from_utf8_lossy(&forms.replace(cause.as_bytes())))),
    })?;

    let is_switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_switching {
        let is_readable = !is_tls || !response.headers().contains_key(header::SEC_WEBSOCKET_EXTENSIONS);
        let client = client_upgrade
            .filter(|_| is_readable)
            .ok_or_else(|| Refusal::unreachable("it switched to a protocol that was not asked for"))?;
        tokio::spawn(websocket::relay(client, hyper::upgrade::on(&mut response), Arc::clone(&forms), slot));
    }
    let mut response = scrubbed(response, forms, is_switching).await?;
    response.body_mut().slot = stream_slot;
    Ok(response)
}

/// A server on a shared address picks its site by these, so each must be the host that was allowed.
fn check_host(head: &Parts, to: &Endpoint, usual_port: u16) -> Result<(), Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::by_policy("CONNECT cannot be sent inside a tunnel that is read"));
    }
    let headers = head.headers.get_all(header::HOST).iter().map(|host| host.to_str().unwrap_or_default());
    let mut named = head.uri.authority().map(|authority| authority.as_str()).into_iter().chain(headers);
    match named.find(|host| Endpoint::parse(host, Some(usual_port)).as_ref() != Ok(to)) {
        Some(_) => Err(Refusal::by_policy("the request's Host names another host")),
        None => Ok(()),
    }
}

fn prepare_request(head: &mut Parts, wants_websocket: bool, is_tls: bool) -> Result<(), Refusal> {
    let headers = &mut head.headers;
    let takes_trailers = headers.get(header::TE).is_some_and(|value| value == "trailers");
    strip_hop_by_hop(headers, wants_websocket);
    // The client sets Host from the URI, and our own server has answered Expect.
    headers.remove(header::HOST);
    headers.remove(header::EXPECT);
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if head.version == Version::HTTP_2 && headers.contains_key(header::COOKIE) {
        // HTTP/2 may split it, and the server may speak only HTTP/1.
        let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        let cookie = HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))
            .map_err(|_| Refusal::malformed("a cookie is malformed"))?;
        headers.insert(header::COOKIE, cookie);
    }
    if is_tls {
        // A real value that comes back compressed could not be found.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        headers.remove("grpc-accept-encoding");
    }
    head.version = Version::HTTP_11;
    Ok(())
}

fn strip_hop_by_hop(headers: &mut HeaderMap, keeps_upgrade: bool) {
    const ALWAYS: [&str; 7] =
        ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "transfer-encoding", "upgrade"];
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| name.trim().parse().ok()).collect();
    for name in listed.iter().map(HeaderName::as_str).chain(ALWAYS) {
        headers.remove(name);
    }
    if keeps_upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// A new response, so that nothing of the server's, such as its reason phrase, passes unread.
async fn scrubbed(
    response: Response<Incoming>,
    forms: Arc<Forms>,
    is_switching: bool,
) -> Result<Response<Body>, Refusal> {
    let (mut head, body) = response.into_parts();
    let has_body = !body.is_end_stream() && !is_switching;
    let decoder = if has_body && !forms.is_empty() { Decoder::take_from(&mut head.headers)? } else { None };
    strip_hop_by_hop(&mut head.headers, is_switching);
    forms.replace_in_headers(&mut head.headers);
    let is_small =
        head.version != Version::HTTP_2 && body.size_hint().exact().is_some_and(|length| length <= SMALL_BODY_BYTES);
    if has_body && !forms.is_empty() {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    let body = match decoder {
        _ if !has_body => Body::default(),
        None if is_small => Body::whole(forms.replace(&body.collect().await.map_err(Refusal::unreachable)?.to_bytes())),
        decoder => Body::streamed(body, decoder, forms),
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
    Ok(response)
}
