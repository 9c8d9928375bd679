//! What Linux does another way.

use std::io::ErrorKind;
use std::net::IpAddr;

use tokio::net::TcpStream;

use crate::relay::{Broken, write_all};

/// An idle connection has no buffer.
pub async fn pump(from: &TcpStream, to: &TcpStream) -> Result<(), Broken> {
    loop {
        from.readable().await.map_err(|_| Broken::Source)?;
        let mut bytes = Vec::with_capacity(64 << 10);
        match from.try_read_buf(&mut bytes) {
            Ok(0) => return Ok(()),
            Ok(_) => write_all(to, &bytes).await.map_err(|_| Broken::Target)?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => return Err(Broken::Source),
        }
        tokio::task::consume_budget().await;
    }
}

/// macOS delivers locally only the addresses that an interface lists.
pub fn routed_here(_: impl Iterator<Item = IpAddr>) -> nix::Result<Vec<IpAddr>> {
    Ok(Vec::new())
}
