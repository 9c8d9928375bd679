//! For clients that ignore `HTTPS_PROXY`: a resolver that gives each allowed name an address of its own inside the
//! sandbox, where we then listen. No question is ever passed on.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use porta_exec::helper::{NAME_SERVER, NAME_SERVER_PREFIX};
use porta_plan::{Endpoint, Host, Network};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

use crate::accept::{self, Sending, Slot};
use crate::question::Question;
use crate::tunnel::Way;
use crate::{Refusal, Shared};

/// Past this, the name that was asked for first loses its address.
const MAX_NAMES: usize = 4096;
const NO_SUCH_NAME: u8 = 3;

pub fn serve(shared: &'static Shared) -> io::Result<()> {
    let socket = shared.sandbox.bind_datagrams((NAME_SERVER, Network::DNS_PORT).into())?;
    let mut book = Book { shared, addresses: HashMap::new(), oldest_first: VecDeque::new(), given: 0 };
    tokio::spawn(async move {
        let mut packet = [0; 1232];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            let Some(question) = Question::parse(&packet[..length]) else { continue };
            let _ = socket.send_to(&book.answer(&question).await, client).await;
        }
    });
    Ok(())
}

struct Book {
    shared: &'static Shared,
    addresses: HashMap<Host, Ipv4Addr>,
    oldest_first: VecDeque<(Host, Vec<AbortHandle>)>,
    given: u32,
}

impl Book {
    async fn answer(&mut self, question: &Question<'_>) -> Vec<u8> {
        let Some(host) = &question.host else { return question.reply(NO_SUCH_NAME, None) };
        if host.is_localhost() {
            return question.reply(0, question.wants_address.then_some(Ipv4Addr::LOCALHOST));
        }
        let ports = self.shared.policy.open_ports(host);
        if ports.is_empty() {
            if question.wants_address {
                let _ = self.shared.admit(Endpoint { host: host.clone(), port: Endpoint::HTTPS }).await;
            }
            return question.reply(NO_SUCH_NAME, None);
        }
        let address = if question.wants_address { Some(self.address_of(host, ports).await) } else { None };
        question.reply(0, address)
    }

    async fn address_of(&mut self, host: &Host, ports: impl IntoIterator<Item = u16>) -> Ipv4Addr {
        if let Some(&address) = self.addresses.get(host) {
            return address;
        }
        if self.oldest_first.len() == MAX_NAMES
            && let Some((oldest, listeners)) = self.oldest_first.pop_front()
        {
            self.addresses.remove(&oldest);
            listeners.iter().for_each(AbortHandle::abort);
        }
        let addresses_in_range = (1 << (32 - NAME_SERVER_PREFIX)) - 3;
        let address = Ipv4Addr::from_bits(NAME_SERVER.to_bits() + 1 + self.given % addresses_in_range);
        self.given = self.given.wrapping_add(1);
        let (shared, mut listeners) = (self.shared, Vec::new());
        for port in ports {
            let to = Endpoint { host: host.clone(), port };
            match shared.sandbox.listen(SocketAddr::from((address, port))) {
                Ok(listener) => listeners.push(accept::each(shared, listener, move |client, slot, sending| {
                    carry(shared, to.clone(), client, slot, sending)
                })),
                Err(error) => drop(
                    shared.refuse(&to, Refusal::unreachable(format!("cannot listen for it inside: {error}"))).await,
                ),
            }
        }
        self.addresses.insert(host.clone(), address);
        self.oldest_first.push_back((host.clone(), listeners));
        address
    }
}

async fn carry(
    shared: &'static Shared,
    to: Endpoint,
    client: TcpStream,
    slot: Slot,
    sending: Sending,
) -> Result<(), Refusal> {
    let way = Way::open(shared, shared.admit(to).await?).await?;
    way.carry(shared, client, Vec::new(), Arc::new(slot), sending).await;
    Ok(())
}
