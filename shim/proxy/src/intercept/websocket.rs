//! A WebSocket (RFC 6455). What the command sends passes unread. What the server sends is scrubbed, which changes
//! lengths, so it is framed again.

use std::io;
use std::sync::Arc;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::scrub::{Forms, Scrubber};
use crate::accept::Slot;

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
const MASKED: u8 = 0x80;
const MAX_CONTROL_BYTES: usize = 125;
/// A longer frame is passed on in fragments.
const MAX_PIECE_BYTES: u64 = 1 << 20;

pub async fn relay(client: OnUpgrade, server: OnUpgrade, forms: Arc<Forms>, _slot: Arc<Slot>) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    if forms.is_empty() {
        return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
    }
    let ((mut from_client, to_client), (from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let up = async { tokio::io::copy(&mut from_client, &mut to_server).await.and(to_server.shutdown().await) };
    tokio::try_join!(up, scrub_frames(BufReader::new(from_server), to_client, forms)).map(drop)
}

pub async fn scrub_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    forms: Arc<Forms>,
) -> io::Result<()> {
    let mut scrubber = Scrubber::new(forms);
    while let Ok(first) = from.read_u8().await {
        let mut left = match from.read_u8().await? {
            // A mask or an extension would hide what the frame says.
            second if second & MASKED != 0 || first & !(FINAL | OPCODE) != 0 => {
                return Err(io::ErrorKind::InvalidData.into());
            }
            126 => from.read_u16().await?.into(),
            127 => from.read_u64().await?,
            length => length.into(),
        };
        let mut opcode = first & OPCODE;
        loop {
            let mut piece = vec![0; left.min(MAX_PIECE_BYTES) as usize];
            left -= from.read_exact(&mut piece).await? as u64;
            let is_last = left == 0 && first & FINAL != 0;
            let mut shown =
                if first & CONTROL == 0 { scrubber.push(piece.into()).into() } else { scrubber.forms.replace(&piece) };
            if first & CONTROL != 0 {
                shown.truncate(MAX_CONTROL_BYTES);
            } else if is_last {
                shown.extend(scrubber.finish());
            }
            to.write_all(&frame(if is_last { FINAL | opcode } else { opcode }, &shown)).await?;
            to.flush().await?;
            if left == 0 {
                break;
            }
            opcode = 0;
        }
    }
    to.shutdown().await
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match payload.len() {
        length @ ..126 => [&[first, length as u8], payload].concat(),
        length @ ..0x1_0000 => [&[first, 126][..], &(length as u16).to_be_bytes(), payload].concat(),
        length => [&[first, 127][..], &(length as u64).to_be_bytes(), payload].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::scrub::tests::{VALUE, forms};
    use super::*;

    async fn scrubbed(frames: &[Vec<u8>]) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        scrub_frames(&frames.concat()[..], &mut out, forms()).await.map(|()| out)
    }

    #[tokio::test]
    async fn a_value_split_across_fragments_and_a_ping_is_still_found() {
        let (start, end) = VALUE.as_bytes().split_at(9);
        let sent = [frame(0x01, &[b"a ", start].concat()), frame(0x89, VALUE.as_bytes()), frame(0x80, end)];
        assert_eq!(
            scrubbed(&sent).await.unwrap(),
            [frame(0x01, b"a "), frame(0x89, b"<P>"), frame(0x80, b"<P>")].concat()
        );
    }

    #[tokio::test]
    async fn frames_of_every_size_pass_unless_they_cannot_be_read() {
        let frames = [0, 125, 126, 65_535, 65_536].map(|length| frame(0x82, &vec![b'x'; length]));
        assert_eq!(scrubbed(&frames).await.unwrap(), frames.concat());
        assert!(scrubbed(&[frame(0xc1, b"deflated")]).await.is_err());
    }
}
