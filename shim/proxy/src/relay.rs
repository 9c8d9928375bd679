//! Moves bytes between two sockets without copying them into this process.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::libc::{EMFILE, ENFILE};
use nix::sys::socket::{Shutdown, setsockopt, shutdown, sockopt};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::accept::Sending;

const PIPE_BYTES: usize = 256 << 10;
const MAX_IDLE_PIPES: usize = 16;

/// A connection has a pipe only while data is in it, so an idle one costs two sockets and no buffer.
static IDLE_PIPES: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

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
        if write_all(server, first).await.is_ok()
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
enum Broken {
    Source,
    Target,
}

async fn write_all(to: &TcpStream, bytes: Vec<u8>) -> io::Result<()> {
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        rest = &rest[to.async_io(Interest::WRITABLE, || Ok(nix::unistd::write(to, rest)?)).await?..];
    }
    Ok(())
}

async fn pump(from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
    loop {
        let fill = || {
            let pipe = take_pipe()?;
            match move_bytes(from, &pipe.1, PIPE_BYTES) {
                Ok(length) => Ok((pipe, length)),
                Err(error) => {
                    put_back(pipe);
                    Err(error)
                }
            }
        };
        let (pipe, length) = match from.async_io(Interest::READABLE, fill).await {
            Ok(filled) => filled,
            // The data waits in its socket until some other connection gives a pipe back.
            Err(error) if matches!(error.raw_os_error(), Some(EMFILE | ENFILE)) => {
                sleep(Duration::from_millis(20)).await;
                continue;
            }
            Err(_) => return Err(Broken::Source),
        };
        let mut left = length;
        while left > 0 {
            left -=
                to.async_io(Interest::WRITABLE, || move_bytes(&pipe.0, to, left)).await.map_err(|_| Broken::Target)?;
        }
        put_back(pipe);
        if length == 0 {
            return Ok(());
        }
        tokio::task::consume_budget().await;
    }
}

fn move_bytes(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, most, SpliceFFlags::SPLICE_F_NONBLOCK)?)
}

fn take_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    if let Some(pipe) = IDLE_PIPES.lock().ok().and_then(|mut idle| idle.pop()) {
        return Ok(pipe);
    }
    let pipe = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    // Past the user's allowance for pipes, a small one will do.
    let _ = fcntl(&pipe.1, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    Ok(pipe)
}

/// The pipe must be empty.
fn put_back(pipe: (OwnedFd, OwnedFd)) {
    if let Some(mut idle) = IDLE_PIPES.lock().ok().filter(|idle| idle.len() < MAX_IDLE_PIPES) {
        idle.push(pipe);
    }
}
