//! Carries a connection's bytes both ways.

use std::io;
use std::os::fd::AsRawFd;

use nix::sys::socket::{Shutdown, setsockopt, shutdown, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::accept::Sending;
use crate::platform::pump;

/// Relays until both sides have finished. Nothing goes to `server` until `greeting` has given the first bytes for it,
/// and `None` from it ends the connection. The server may speak first.
pub async fn between(
    client: &TcpStream,
    server: &TcpStream,
    greeting: impl Future<Output = Option<Vec<u8>>>,
    sending: Sending,
) {
    let up = async {
        let first = greeting.await.ok_or(Broken::Source)?;
        // A server that stops reading may have said why, so the other direction goes on.
        if write_all(server, &first).await.is_ok()
            && let Err(Broken::Source) = pump(client, server).await
        {
            return Err(Broken::Source);
        }
        let _ = shutdown(server.as_raw_fd(), Shutdown::Write);
        drop(sending);
        Ok(())
    };
    let down = async {
        pump(server, client).await?;
        let _ = shutdown(client.as_raw_fd(), Shutdown::Write);
        Ok(())
    };
    if tokio::try_join!(up, down).is_err() {
        // A reset, so that a stream that was cut short is not taken for a whole one.
        for side in [client, server] {
            let _ = setsockopt(side, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 });
        }
    }
}

/// The end of one direction that failed.
pub enum Broken {
    Source,
    Target,
}

pub async fn write_all(to: &TcpStream, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        rest = &rest[to.async_io(Interest::WRITABLE, || Ok(nix::unistd::write(to, rest)?)).await?..];
    }
    Ok(())
}
