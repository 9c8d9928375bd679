//! A DNS query from the command, and the reply to it.

use std::net::Ipv4Addr;

use porta_plan::Host;

const HEADER_BYTES: usize = 12;
const TYPE_ADDRESS: [u8; 4] = [0, 1, 0, 1];

pub struct Question<'a> {
    /// The query, up to the end of its question.
    packet: &'a [u8],
    /// `None` if it is no name that a rule could allow.
    pub host: Option<Host>,
    pub wants_address: bool,
}

impl<'a> Question<'a> {
    /// A standard query with one question, as RFC 1035 lays it out.
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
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

    pub fn reply(&self, code: u8, address: Option<Ipv4Addr>) -> Vec<u8> {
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
