//! One strict type for hosts, so that the filter, the log and the resolver cannot read a name differently.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    /// Lower-case ASCII, with no final dot.
    Name(String),
    /// An IPv4 address is never in an IPv6 one's clothes.
    Address(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

impl Host {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if let Some(inner) = text.strip_prefix('[') {
            let address = inner.strip_suffix(']').and_then(|inner| inner.parse::<Ipv6Addr>().ok());
            return address.map(|address| Self::Address(address.to_canonical())).ok_or("this is not an IPv6 address");
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=MAX_LABEL_BYTES).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
        };
        if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) {
            return Err("a host name is ASCII letters, digits, `-` and `_`, with single dots between");
        }
        // Resolvers read `0x7f.1` and `2130706433` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_hex = last.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        if is_hex || last.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err("an IPv4 address is four decimal numbers, with no leading zeroes");
        }
        Ok(Self::Name(name))
    }

    /// Without the brackets of an IPv6 address.
    pub fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }

    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST,
        }
    }
}

impl Endpoint {
    pub const HTTP: u16 = 80;
    pub const HTTPS: u16 = 443;

    /// `HOST:PORT`, or `HOST` alone if there is a `usual_port`.
    pub fn parse(text: &str, usual_port: Option<u16>) -> Result<Self, &'static str> {
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&number| number != 0 && !port.starts_with('+'))),
            None => (text, usual_port),
        };
        Ok(Self { host: Host::parse(host)?, port: port.ok_or("the port is not a number from 1 to 65535")? })
    }

    /// The narrowest rule that allows it.
    pub fn as_rule(&self) -> String {
        if self.port == Self::HTTPS { self.host.to_string() } else { self.to_string() }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            _ => crate::Quoted(self.bare()).fmt(f),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// What makes an address one that no allowed name may lead to. `own` is this host's addresses. Private ranges are open.
pub fn why_guarded(address: IpAddr, own: &[IpAddr]) -> Option<&'static str> {
    let kind = match address {
        IpAddr::V4(address) => match address.octets() {
            [0 | 127, ..] => Some("loopback"),
            [169, 254, ..] => Some("link-local"),
            // Alibaba's, Azure's and Oracle's, which lie outside the link-local range.
            [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => Some("a cloud's metadata service"),
            [224..=255, ..] => Some("multicast or reserved"),
            _ => None,
        },
        IpAddr::V6(address) => match address.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some("loopback"),
            [0xfe80..=0xfebf, ..] => Some("link-local"),
            // Amazon's, Oracle's and Google's.
            [0xfd00, 0x0ec2 | 0x00c1, ..] | [0xfd20, 0x00ce, ..] => Some("a cloud's metadata service"),
            [0xff00..=0xffff, ..] => Some("multicast or reserved"),
            _ => embedded(address).and_then(|inner| why_guarded(inner.into(), own)),
        },
    };
    kind.or(own.contains(&address).then_some("this host's own"))
}

/// The IPv4 address that an IPv6 one stands for.
fn embedded(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let from = |high: u16, low: u16| Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // Compatible, mapped, translated, and NAT64.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0, 0, 0, 0, 0xffff, 0, high, low] => from(high, low),
        [0x64, 0xff9b, .., high, low] => from(high, low),
        // 6to4, and Teredo.
        [0x2002, high, low, ..] => from(high, low),
        [0x2001, 0, .., high, low] => from(!high, !low),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_host_are_one_value() {
        assert_eq!(Host::parse("API.Test."), Host::parse("api.test"));
        assert_eq!(Host::parse("[::ffff:10.0.0.1]"), Host::parse("10.0.0.1"));
        assert_eq!(Endpoint::parse("[::1]", Some(443)), Endpoint::parse("[0::1]:443", None));
    }

    #[test]
    fn what_could_be_read_two_ways_is_refused() {
        for text in [
            "",
            ".",
            "a..b",
            "a.b..",
            "a b",
            "a\0.b",
            "a%2eb",
            "u@a.b",
            "a.b/c",
            "a.b\\c",
            "bücher.test",
            "a。b",
            "127.1",
            "0177.0.0.1",
            "0x7f000001",
            "2130706433",
            "1.2.3.4.",
            "::1",
            "[::1%1]",
            "[a.b]",
            "a.b:",
            "a.b:0",
            "a.b:+1",
            "a.b:65536",
            "a.b:1:2",
        ] {
            assert!(Endpoint::parse(text, Some(443)).is_err(), "{text:?}");
        }
        assert!(Host::parse(&"a".repeat(63)).is_ok() && Host::parse(&"a".repeat(64)).is_err());
    }

    #[test]
    fn whatever_parses_prints_as_itself() {
        let mut random = fastrand::Rng::with_seed(7);
        let pieces =
            ["a", "B", "1", "0x", ".", ".", "-", "_", ":", "::", "[", "]", "443", "ffff", "1.2.3.4", "%", "\n"];
        let texts =
            (0..50_000).map(|_| (0..random.usize(1..7)).map(|_| random.choice(pieces).unwrap()).collect::<String>());
        let parsed: Vec<_> = texts.filter_map(|text| Endpoint::parse(&text, Some(443)).ok()).collect();
        assert!(parsed.len() > 1000);
        assert!(parsed.iter().all(|endpoint| Endpoint::parse(&endpoint.to_string(), None).as_ref() == Ok(endpoint)));
    }

    #[test]
    fn guarded_addresses_are_guarded_in_every_spelling() {
        let own = ["192.0.2.7".parse().unwrap(), "2001:db8::7".parse().unwrap()];
        let is_guarded = |text: &str| why_guarded(text.parse().unwrap(), &own).is_some();
        let spellings = |text: &str| {
            let bits = text.parse::<Ipv4Addr>().unwrap().to_bits();
            let hex = |bits: u32| format!("{:x}:{:x}", bits >> 16, bits & 0xffff);
            let wrapped =
                ["", "::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::"].map(|prefix| format!("{prefix}{text}"));
            [&wrapped[..], &[format!("2002:{}::1", hex(bits)), format!("2001:0:1:2::{}", hex(!bits))]].concat()
        };
        for text in [
            "127.0.0.1",
            "127.9.9.9",
            "0.0.0.0",
            "169.254.169.254",
            "100.100.100.200",
            "224.0.0.1",
            "255.255.255.255",
            "192.0.2.7",
        ] {
            assert!(spellings(text).iter().all(|spelling| is_guarded(spelling)), "{text}");
        }
        for text in ["10.0.0.1", "192.168.1.1", "192.0.2.8", "100.100.100.201"] {
            assert!(!spellings(text).iter().any(|spelling| is_guarded(spelling)), "{text}");
        }
        assert!(["::1", "fe80::1", "febf::1", "ff02::1", "fd00:ec2::254", "2001:db8::7"].into_iter().all(is_guarded));
        assert!(!["fd00::1", "2001:db8::8"].into_iter().any(is_guarded));
    }
}
