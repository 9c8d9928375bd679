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
use crate::tunnel::Way;
use crate::{Refusal, Shared};

/// Past this, the name that was asked for first loses its address.
const MAX_NAMES: usize = 4096;
const HEADER_BYTES: usize = 12;
const TYPE_ADDRESS: [u8; 4] = [0, 1, 0, 1];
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

struct Question<'a> {
    /// The query, up to the end of its question.
    packet: &'a [u8],
    /// `None` if it is no name that a rule could allow.
    host: Option<Host>,
    wants_address: bool,
}

impl<'a> Question<'a> {
    /// A standard query with one question, as RFC 1035 lays it out.
    fn parse(packet: &'a [u8]) -> Option<Self> {
        (packet.get(2)? & 0xf8 == 0 && packet.get(4..6)? == [0, 1]).then_some(())?;
        let (mut at, mut labels) = (HEADER_BYTES, Vec::new());
        while let length @ 1..64 = usize::from(*packet.get(at)?) {
            labels.push(packet.get(at + 1..=at + length)?);
            at += length + 1;
        }
        let packet = packet.get(..at + 5).filter(|packet| packet[at] == 0)?;
        // A dot inside a label would make it read as another name.
        let name = String::from_utf8(labels.join(&b'.')).ok().filter(|name| name.split('.').count() == labels.len());
        let host = name.and_then(|name| Host::parse(&name).ok()).filter(|host| matches!(host, Host::Name(_)));
        Some(Self { packet, host, wants_address: packet.ends_with(&TYPE_ADDRESS) })
    }

    fn reply(&self, code: u8, address: Option<Ipv4Addr>) -> Vec<u8> {
        let [id_high, id_low, flags] = [self.packet[0], self.packet[1], self.packet[2]];
        let mut reply =
            vec![id_high, id_low, 0x84 | flags & 1, 0x80 | code, 0, 1, 0, address.is_some().into(), 0, 0, 0, 0];
        reply.extend(&self.packet[HEADER_BYTES..]);
        if let Some(address) = address {
            let (same_name, one_minute, length) = ([0xc0, HEADER_BYTES as u8], [0, 0, 0, 60], [0, 4]);
            reply.extend([&same_name[..], &TYPE_ADDRESS, &one_minute, &length, &address.octets()].concat());
        }
        reply
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn query(labels: &[&[u8]]) -> Vec<u8> {
        let name = labels.iter().flat_map(|label| [&[label.len() as u8][..], label].concat());
        [7, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(name).chain([0]).chain(TYPE_ADDRESS).collect()
    }

    #[test]
    fn a_name_is_read_label_by_label() {
        let host = |labels: &[&[u8]]| Question::parse(&query(labels)).unwrap().host;
        assert_eq!(host(&[b"API", b"test"]), Host::parse("api.test").ok());
        for odd in [&[&b"api.test"[..]][..], &[b"api\0", b"test"], &[b"127", b"0", b"0", b"1"], &[]] {
            assert_eq!(host(odd), None);
        }
    }

    #[test]
    fn any_packet_is_dropped_or_answered_with_its_own_question() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut answered = 0;
        for _ in 0..20_000 {
            let mut packet = query(&[b"api", b"test"]);
            for _ in 0..random.usize(..4) {
                let at = random.usize(..packet.len());
                packet[at] = random.u8(..);
            }
            packet.truncate(random.usize(..2 * packet.len()));
            if let Some(question) = Question::parse(&packet) {
                let reply = question.reply(0, None);
                assert!(packet[HEADER_BYTES..].starts_with(&reply[HEADER_BYTES..]) && reply[..2] == packet[..2]);
                answered += 1;
            }
        }
        assert!((1000..19_000).contains(&answered));
    }
}
