//! JSON-RPC, a message a line. rmcp's own transport answers nothing to a line that is not JSON.

use std::collections::HashSet;
use std::io::{self, Write};

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use rmcp::RoleServer;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio_util::codec::{AnyDelimiterCodec, Decoder, FramedRead};
use tokio_util::sync::CancellationToken;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A longer message is still read up to this length, so that the error can carry its id.
const MAX_LINE_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// No more is read until one of them is answered.
const MAX_UNANSWERED: usize = 1024;

pub struct Stdio {
    lines: FramedRead<tokio::io::Stdin, Lines>,
    unanswered: HashSet<RequestId>,
    ended: CancellationToken,
    is_at_end: bool,
}

/// Gives `None` for a line that is too long, and goes on after it.
struct Lines(AnyDelimiterCodec);

impl Decoder for Lines {
    type Item = Option<Bytes>;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        Ok(self.0.decode(buffer).transpose().map(Result::ok))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        Ok(self.0.decode_eof(buffer).transpose().map(Result::ok))
    }
}

impl Stdio {
    pub fn new(ended: CancellationToken) -> Self {
        let lines = Lines(AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES));
        Self { lines: FramedRead::new(tokio::io::stdin(), lines), unanswered: HashSet::new(), ended, is_at_end: false }
    }

    fn accept(&mut self, line: Option<Bytes>) -> Option<ClientJsonRpcMessage> {
        let too_long = || format!("a message may have {} MiB at most", MAX_MESSAGE_BYTES >> 20);
        let Some(line) = line else { return refuse(b"", ErrorCode::INVALID_REQUEST, too_long()) };
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if line.len() > MAX_MESSAGE_BYTES {
            return refuse(line, ErrorCode::INVALID_REQUEST, too_long());
        }
        let message = match serde_json::from_slice(line) {
            _ if line.is_empty() => return None,
            Ok(message) => message,
            Err(error) if error.is_data() => {
                return refuse(line, ErrorCode::INVALID_REQUEST, "this is not a request".into());
            }
            Err(error) => return refuse(line, ErrorCode::PARSE_ERROR, format!("this is not JSON: {error}")),
        };
        match &message {
            JsonRpcMessage::Request(request) if !self.unanswered.insert(request.id.clone()) => {
                return refuse(b"", ErrorCode::INVALID_REQUEST, format!("the id {} is in use", request.id));
            }
            JsonRpcMessage::Request(_) => {}
            JsonRpcMessage::Notification(notification) => {
                if let ClientNotification::CancelledNotification(cancelled) = &notification.notification {
                    cancelled.params.request_id.iter().for_each(|id| _ = self.unanswered.remove(id));
                }
            }
            // The server asks nothing.
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => return None,
        }
        Some(message)
    }
}

fn refuse<T>(line: &[u8], code: ErrorCode, message: String) -> Option<T> {
    #[derive(Deserialize)]
    struct Identified {
        id: RequestId,
    }
    let id = serde_json::from_slice(line).ok().filter(|_| line.starts_with(b"{")).map(|Identified { id }| id);
    let _ = write(&json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }));
    None
}

/// It blocks, so a client that does not read gets nothing more done.
fn write(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        answered.into_iter().for_each(|id| _ = self.unanswered.remove(id));
        std::future::ready(write(&message).inspect_err(|_| self.ended.cancel()))
    }

    /// rmcp drops this future whenever it has something to send, and then asks again.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        while !self.is_at_end && self.unanswered.len() < MAX_UNANSWERED {
            match self.ended.run_until_cancelled(self.lines.next()).await {
                Some(Some(Ok(line))) => {
                    if let Some(message) = self.accept(line) {
                        return Some(message);
                    }
                }
                _ => self.is_at_end = true,
            }
        }
        // What was asked before the input ended is still answered.
        if self.unanswered.is_empty() { None } else { std::future::pending().await }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
