//! A response's body on its way to the command.

use std::error::Error;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::Response;
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderValue, TRANSFER_ENCODING};

use super::scrub::{Forms, Scrubber};
use crate::Refusal;
use crate::accept::Slot;

/// Compressed input is taken this much at a time, which bounds the output at about a thousand times as much.
const DECODED_AT_ONCE: usize = 2 << 10;

#[derive(Default)]
pub struct Body {
    /// What is left once `source` has ended.
    last: Bytes,
    trailers: Option<HeaderMap>,
    source: Option<Box<Source>>,
    /// Given back when the body has been sent.
    pub(super) slot: Option<Slot>,
}

struct Source {
    body: Incoming,
    undecoded: Bytes,
    decoder: Option<Decoder>,
    scrubber: Scrubber,
}

impl Body {
    pub fn whole(bytes: impl Into<Bytes>) -> Self {
        Self { last: bytes.into(), ..Self::default() }
    }

    pub fn streamed(body: Incoming, decoder: Option<Decoder>, forms: Arc<Forms>) -> Self {
        let source = Source { body, undecoded: Bytes::new(), decoder, scrubber: Scrubber::new(forms) };
        Self { source: Some(source.into()), ..Self::default() }
    }
}

impl From<Refusal> for Response<Body> {
    fn from(refusal: Refusal) -> Self {
        let mut response = Response::new(Body::whole(format!("porta: {refusal}\n")));
        *response.status_mut() = refusal.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        // Clients show a failed CONNECT's status line, and drop its body.
        if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(format!("porta: {refusal}")) {
            response.extensions_mut().insert(phrase);
        }
        response
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let this = self.get_mut();
        while let Some(source) = &mut this.source {
            let plain = match &mut source.decoder {
                _ if source.undecoded.is_empty() => Bytes::new(),
                Some(decoder) => {
                    decoder.decode(&source.undecoded.split_to(source.undecoded.len().min(DECODED_AT_ONCE)))?
                }
                None => std::mem::take(&mut source.undecoded),
            };
            let shown = if plain.is_empty() { plain } else { source.scrubber.push(plain) };
            if !shown.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(shown))));
            }
            if !source.undecoded.is_empty() {
                continue;
            }
            match ready!(Pin::new(&mut source.body).poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => source.undecoded = data,
                end => {
                    this.trailers = end.and_then(|end| end.err()?.into_trailers().ok());
                    this.trailers.iter_mut().for_each(|trailers| source.scrubber.forms.replace_in_headers(trailers));
                    source.decoder.as_mut().map(Decoder::finish).transpose()?;
                    this.last = source.scrubber.finish();
                    this.source = None;
                }
            }
        }
        let last = Some(std::mem::take(&mut this.last)).filter(|last| !last.is_empty());
        Poll::Ready(last.map(Frame::data).or_else(|| this.trailers.take().map(Frame::trailers)).map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.source.is_none() && self.last.is_empty() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.source.is_some() { SizeHint::new() } else { SizeHint::with_exact(self.last.len() as u64) }
    }
}

/// For a server that compresses although it was asked not to.
pub enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

impl Decoder {
    pub(super) fn take_from(headers: &mut HeaderMap) -> Result<Option<Self>, Refusal> {
        let values = headers.get_all(CONTENT_ENCODING).iter().chain(headers.get_all(TRANSFER_ENCODING));
        let codings =
            values.flat_map(|value| value.to_str().unwrap_or("?").split(',')).map(|name| name.trim().to_lowercase());
        let codings: Vec<_> = codings.filter(|name| !matches!(&**name, "" | "identity" | "chunked")).collect();
        headers.remove(CONTENT_ENCODING);
        let unsearchable =
            || Refusal::unreachable("its answer is compressed in a way that cannot be searched for credentials");
        match &*codings.join(",") {
            // gRPC compresses message by message, and a server may do so because the request did.
            _ if headers.get_all("grpc-encoding").iter().any(|coding| coding != "identity") => Err(unsearchable()),
            "" => Ok(None),
            "gzip" | "x-gzip" => Ok(Some(Self::Gzip(MultiGzDecoder::new(Vec::new())))),
            "deflate" => Ok(Some(Self::Deflate(ZlibDecoder::new(Vec::new())))),
            _ => Err(unsearchable()),
        }
    }

    fn decode(&mut self, input: &[u8]) -> io::Result<Bytes> {
        let feed = |decoder: &mut dyn Write| decoder.write_all(input).and_then(|()| decoder.flush());
        let output = match self {
            Self::Gzip(decoder) => feed(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => feed(decoder).map(|()| decoder.get_mut()),
        };
        Ok(std::mem::take(output?).into())
    }

    /// Fails if the stream was cut short.
    fn finish(&mut self) -> io::Result<()> {
        match self {
            Self::Gzip(decoder) => decoder.try_finish(),
            Self::Deflate(decoder) => decoder.try_finish(),
        }
    }
}
