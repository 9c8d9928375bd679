//! Sends a guest's `wasi:http` requests with the client that `porta.http` uses.

use std::time::Duration;

use http_body_util::BodyExt;
use wasmtime_wasi_http::{Error, RequestOptions, Result, WasiBody, WasiHttpHooks};

use crate::fetch;

pub struct ThroughProxy;

type Pending<T> = Box<dyn Future<Output = Result<T>> + Send>;

impl WasiHttpHooks for ThroughProxy {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(http::Response<WasiBody>, Pending<()>)> {
        let to_first_byte = |options: RequestOptions| {
            Some(options.first_byte_timeout?.saturating_add(options.connect_timeout.unwrap_or_default()))
        };
        let patience = options.and_then(to_first_byte).unwrap_or(Duration::MAX);
        Box::new(async move {
            let response =
                tokio::time::timeout(patience, send(request)).await.map_err(|_| Error::HttpResponseTimeout)?;
            Ok((response?, Box::new(async { Ok(()) }) as Pending<()>))
        })
    }
}

async fn send(request: http::Request<WasiBody>) -> Result<http::Response<WasiBody>> {
    let request = request.map(|body| reqwest::Body::wrap_stream(body.into_data_stream()));
    let request = reqwest::Request::try_from(request).map_err(|_| Error::HttpRequestUriInvalid)?;
    let client = fetch::client().map_err(|error| Error::InternalError(Some(error)))?;
    let response = http::Response::from(client.execute(request).await.map_err(failed)?);
    Ok(response.map(|body| body.map_err(failed).boxed_unsync()))
}

fn failed(error: reqwest::Error) -> Error {
    if error.is_connect() { Error::ConnectionRefused } else { Error::InternalError(Some(fetch::causes(&error))) }
}
