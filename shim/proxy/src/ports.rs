//! Single ports relayed between the host's loopback and the sandbox's.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use porta_exec::Context;
use porta_plan::{Endpoint, Host};
use tokio::net::{TcpListener, TcpStream};

use crate::accept::{self, Sending, Slot};
use crate::audit::Decision;
use crate::dial::Route;
use crate::{Refusal, Shared, relay};

fn loopback(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

pub fn open(shared: &'static Shared) -> Result<(), String> {
    let on_host = |address| {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener))
    };
    for &port in &shared.policy.host_ports {
        for listener in on_both(port, |address| shared.sandbox.listen(address))
            .context(|| format!("cannot relay localhost:{port}"))?
        {
            accept::each(shared, listener, move |client, slot, sending| to_host(shared, port, client, slot, sending));
        }
    }
    for &port in &shared.policy.published {
        for listener in on_both(port, on_host).context(|| format!("cannot publish port {port}"))? {
            accept::each(shared, listener, move |client, slot, _| to_sandbox(shared, port, client, slot));
        }
    }
    Ok(())
}

/// `localhost` is either address, and a host may lack the second.
fn on_both(
    port: u16,
    listen: impl Fn(SocketAddr) -> std::io::Result<TcpListener>,
) -> std::io::Result<Vec<TcpListener>> {
    let [v4, v6] = loopback(port);
    match (listen(v4)?, listen(v6)) {
        (v4, Ok(v6)) => Ok(vec![v4, v6]),
        // Clients try this address first, and would reach whoever holds it.
        (_, Err(error)) if error.kind() == std::io::ErrorKind::AddrInUse => Err(error),
        (v4, Err(_)) => Ok(vec![v4]),
    }
}

async fn to_host(shared: &Shared, port: u16, client: TcpStream, _slot: Slot, sending: Sending) -> Option<()> {
    shared.audit.record(Decision::Allow, "localhost", port, &format!("rule localhost:{port}")).await.ok()?;
    match Route::Direct(loopback(port).into()).dial().await {
        Ok(server) => relay::between(&client, &server, async { Some(Vec::new()) }, sending).await,
        Err(error) => {
            let to = Endpoint { host: Host::Name("localhost".into()), port };
            shared.refuse(&to, Refusal::unreachable(error)).await;
        }
    }
    Some(())
}

async fn to_sandbox(shared: &Shared, port: u16, client: TcpStream, _slot: Slot) -> Option<()> {
    let [v4, v6] = loopback(port);
    let server = match shared.sandbox.connect_inside(v4).await {
        Ok(server) => server,
        Err(_) => shared.sandbox.connect_inside(v6).await.ok()?,
    };
    let _ = server.set_nodelay(true);
    // The sandbox's side is given as the client, because it is its last bytes that the end of the run must wait for.
    relay::between(&server, &client, async { Some(Vec::new()) }, shared.load.sending()).await;
    Some(())
}
