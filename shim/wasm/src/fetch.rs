//! The HTTP client inside the sandbox, for `porta.http` and `wasi:http`. It finds the proxy and its CA in the
//! environment, as any client does, and follows no redirect.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::OsString;
use std::sync::{Arc, LazyLock};

use porta_exec::Context;
use reqwest::{Client, Method, redirect};
use serde::Deserialize;
use serde_json::json;

use crate::{Outcome, worker};

const MAX_BODY_BYTES: usize = 4 << 20;

#[derive(Deserialize)]
struct Request {
    method: Option<String>,
    url: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
}

pub fn client() -> Result<Client, String> {
    static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| {
        #[expect(deprecated, reason = "the proxy's choice, so that only one provider is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Client::builder().redirect(redirect::Policy::none()).build().map_err(|error| causes(&error))
    });
    CLIENT.clone()
}

/// `${NAME}` in a header becomes the placeholder of that one of `credentials`, which only this run's proxy knows.
pub fn serve(credentials: &[OsString]) -> Outcome {
    let placeholder = |name: &OsString| Some((format!("${{{}}}", name.display()), std::env::var(name).ok()?));
    let placeholders: Arc<[_]> = credentials.iter().filter_map(placeholder).collect();
    worker::answer(tokio::runtime::Runtime::new().context(|| "cannot start threads")?, |request| {
        let placeholders = Arc::clone(&placeholders);
        async move { fetch(&request, &placeholders).await.map_err(|error| causes(&*error)) }
    })
}

async fn fetch(request: &str, placeholders: &[(String, String)]) -> Result<String, Box<dyn Error + Send + Sync>> {
    let Request { method, url, headers, body } = serde_json::from_str(request)?;
    let method = Method::from_bytes(method.as_deref().unwrap_or("GET").to_ascii_uppercase().as_bytes())?;
    let request = client()?.request(method, url);
    let filled = |value| placeholders.iter().fold(value, |value: String, (name, with)| value.replace(name, with));
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, filled(value)));
    let mut response = body.into_iter().fold(request, |request, body| request.body(body)).send().await?;
    let mut body = Vec::new();
    while body.len() <= MAX_BODY_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    let is_truncated = body.len() > MAX_BODY_BYTES;
    body.truncate(MAX_BODY_BYTES);
    let joined = |name| {
        let values = response.headers().get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        values.collect::<Vec<_>>().join(", ")
    };
    let headers: BTreeMap<_, _> = response.headers().keys().map(|name| (name.as_str(), joined(name))).collect();
    let (status, body) = (response.status().as_u16(), String::from_utf8_lossy(&body));
    Ok(json!({ "status": status, "headers": headers, "body": body, "truncated": is_truncated }).to_string())
}

pub fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
