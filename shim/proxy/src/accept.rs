//! Taking connections, up to a limit, and seeing the last of their data out when the run ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{AbortHandle, yield_now};
use tokio::time::sleep;

use crate::{Refusal, Shared};

const MAX_CONNECTIONS: u64 = 4096;
/// Two sockets, and a share for pipes and the resolver's listeners.
const DESCRIPTORS_EACH: u64 = 3;
const SPARE_DESCRIPTORS: u64 = 64;
const DRAINING: Duration = Duration::from_secs(2);
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\n\r\nporta: too many connections are open\n";

pub struct Load {
    slots: Semaphore,
    sending: Sending,
}

/// Held while a connection may still have something of the command's to deliver.
pub type Sending = Arc<()>;

/// One of the [`MAX_CONNECTIONS`].
pub type Slot = SemaphorePermit<'static>;

impl Load {
    /// Slots run out before descriptors do, or a flood would break the connections that are open.
    pub fn within(descriptors: u64) -> Self {
        let slots = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / DESCRIPTORS_EACH).clamp(1, MAX_CONNECTIONS);
        Self { slots: Semaphore::new(slots as usize), sending: Arc::default() }
    }

    pub fn slot(&'static self) -> Result<Slot, Refusal> {
        let reason = || "too many connections are open".into();
        self.slots.try_acquire().map_err(|_| Refusal { status: StatusCode::SERVICE_UNAVAILABLE, reason: reason() })
    }

    pub fn sending(&self) -> Sending {
        Arc::clone(&self.sending)
    }

    /// A command may write and exit without waiting for an answer.
    pub async fn drain(&self) {
        let started = Instant::now();
        // Connections that are still in a backlog get their turn.
        yield_now().await;
        while Arc::strong_count(&self.sending) > 1 && started.elapsed() < DRAINING {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

/// Runs `serve` on each connection. Aborting the handle closes the listener, and leaves the connections.
pub fn each<F>(
    shared: &'static Shared,
    listener: TcpListener,
    serve: impl Fn(TcpStream, Slot, Sending) -> F + Send + 'static,
) -> AbortHandle
where
    F: Future<Output: Send> + Send + 'static,
{
    let accept = async move {
        loop {
            match (listener.accept().await, shared.load.slot()) {
                (Ok((stream, _)), Ok(slot)) => {
                    let _ = stream.set_nodelay(true);
                    tokio::spawn(serve(stream, slot, shared.load.sending()));
                }
                (Ok((stream, _)), Err(_)) => _ = nix::unistd::write(&stream, TOO_MANY),
                // Out of descriptors, until some connection ends.
                (Err(_), _) => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::spawn(accept).abort_handle()
}
