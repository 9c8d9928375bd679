//! Messages between porta's own processes.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use porta_plan::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// If the other end has gone, the next `receive` says so.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) {
    if let Ok(body) = postcard::to_allocvec(message) {
        let _ = socket.write_all(&[&body.len().to_ne_bytes(), &body[..]].concat());
    }
}

/// `None` when the other end has gone.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> Option<T> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length).ok()?;
    let mut body = vec![0; Some(usize::from_ne_bytes(length)).filter(|&length| length <= codec::MAX_BYTES)?];
    socket.read_exact(&mut body).ok()?;
    postcard::from_bytes(&body).ok()
}
