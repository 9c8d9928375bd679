//! Moves bytes between two sockets without copying them into this process.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::libc::{EMFILE, ENFILE};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::relay::Broken;

const PIPE_BYTES: usize = 256 << 10;
const MAX_IDLE_PIPES: usize = 16;

/// A connection has a pipe only while data is in it, so an idle one costs two sockets and no buffer.
static IDLE_PIPES: Mutex<Vec<(OwnedFd, OwnedFd)>> = Mutex::new(Vec::new());

pub async fn pump(from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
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
