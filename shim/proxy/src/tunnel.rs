//! What happens to a connection once its endpoint is allowed, whether it came by CONNECT or by address.

use std::io::{self, Cursor};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use porta_plan::Endpoint;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::accept::{Sending, Slot};
use crate::gate::Admitted;
use crate::greeting::{Greeting, check_name};
use crate::{Refusal, Shared, intercept, relay};

pub const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(30);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

pub enum Way {
    /// End to end and unread, but for the name in the TLS greeting.
    Tunnel(Admitted, TcpStream),
    /// Read as HTTP: inside TLS for a credential's host, and on port 80 to check the Host header.
    Http(Admitted),
}

impl Way {
    pub async fn open(shared: &Shared, to: Admitted) -> Result<Self, Refusal> {
        if to.port == Endpoint::HTTP || shared.interceptor.is_bound(&to) {
            shared.record_allowed(&to).await?;
            return Ok(Self::Http(to));
        }
        shared.open(&to, false).await.map(|server| Self::Tunnel(to, server))
    }

    /// `early` is what the client has sent already.
    pub async fn carry(
        self,
        shared: &'static Shared,
        client: TcpStream,
        mut early: Vec<u8>,
        slot: Arc<Slot>,
        sending: Sending,
    ) {
        match self {
            Self::Http(to) => {
                drop(sending);
                let (reader, writer) = client.into_split();
                intercept::serve(shared, to, tokio::io::join(Cursor::new(early).chain(reader), writer), slot).await;
            }
            Self::Tunnel(to, server) => {
                let greeting = async {
                    match check_greeting(&client, &mut early, &to, shared.policy.names_port(&to)).await {
                        Ok(()) => Some(early),
                        Err(refusal) => {
                            shared.refuse(&to, refusal).await;
                            None
                        }
                    }
                };
                relay::between(&client, &server, greeting, sending).await;
            }
        }
    }
}

/// Reads the client's first bytes into `seen`. A server on a shared address picks its site by the name in them.
async fn check_greeting(
    client: &TcpStream,
    seen: &mut Vec<u8>,
    to: &Endpoint,
    may_be_plain: bool,
) -> Result<(), Refusal> {
    if seen.is_empty() && !matches!(read_more(client, seen).await, Ok(1..)) {
        return Ok(());
    }
    if seen[0] != TLS_HANDSHAKE_RECORD {
        let reason = format!("this is not TLS; for another protocol add --proxy-allow {to}");
        return if may_be_plain { Ok(()) } else { Err(Refusal::by_policy(reason)) };
    }
    let name = timeout(HANDSHAKE_PATIENCE, server_name(client, seen)).await.ok().flatten();
    check_name(name.ok_or_else(|| Refusal::malformed("the TLS greeting cannot be read"))?.as_deref(), to)
}

/// `None` if the greeting is malformed or never ends.
async fn server_name(client: &TcpStream, seen: &mut Vec<u8>) -> Option<Option<String>> {
    let mut greeting = Greeting::default();
    loop {
        match greeting.server_name(seen)? {
            Poll::Ready(name) => return Some(name),
            Poll::Pending if read_more(client, seen).await.ok()? == 0 => return None,
            Poll::Pending => {}
        }
    }
}

async fn read_more(client: &TcpStream, seen: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        client.readable().await?;
        seen.reserve(2048);
        match client.try_read_buf(seen) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read,
        }
    }
}
