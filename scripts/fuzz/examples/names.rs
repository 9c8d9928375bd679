//! Host names as the proxy meets them: as text, in a DNS query and in a TLS greeting.
#![no_main]

#[path = "../../../shim/proxy/src/greeting.rs"]
mod greeting;
#[path = "../../../shim/proxy/src/question.rs"]
mod question;

use std::net::{IpAddr, Ipv4Addr};
use std::task::Poll;

use greeting::{Greeting, check_name};
use porta_fuzz::{corpus, refusal};
use porta_plan::{Endpoint, Host};
use question::Question;
use refusal::Refusal;

libfuzzer_sys::fuzz_target!(init: corpus::begin(first_inputs), |input: &[u8]| match input {
    [0, text @ ..] => str::from_utf8(text).into_iter().for_each(host),
    [1, packet @ ..] => query(packet),
    [2, step, sent @ ..] => greet(sent, *step),
    // Nested lengths are seldom right by chance.
    [3, step, record, extensions @ ..] => greet(&hello(extensions, *record), *step),
    [4, step, record, names @ ..] => greet(&hello(&naming(names), *record), *step),
    [5, step, record, name @ ..] => greet(&hello(&naming(&[&[0], &*sized(name)].concat()), *record), *step),
    _ => {}
});

fn first_inputs() -> Vec<Vec<u8>> {
    let names = b"\0\0\x08api.test";
    let first_inputs: [&[u8]; _] = [
        b"\0API.test.:8443",
        b"\0[::ffff:10.0.0.1]:80",
        b"\x01\x07\x07\x01\0\0\x01\0\0\0\0\0\0\x03api\x04test\0\0\x01\0\x01",
        &[&[2, 9], &*hello(&naming(names), 255)].concat(),
        &[&[3, 9, 20], &*naming(names)].concat(),
        &[&[4, 9, 20], &names[..]].concat(),
        b"\x05\x09\x14api.test",
    ];
    first_inputs.map(Vec::from).into()
}

fn host(text: &str) {
    if let Ok(endpoint) = Endpoint::parse(text, Some(Endpoint::HTTPS)) {
        assert_ne!(endpoint.port, 0);
        assert_eq!(Endpoint::parse(&endpoint.to_string(), None).as_ref(), Ok(&endpoint));
        assert_eq!(Endpoint::parse(&endpoint.as_rule(), Some(Endpoint::HTTPS)).as_ref(), Ok(&endpoint));
    }
    let Ok(host) = Host::parse(text) else { return };
    assert_eq!(Host::parse(&host.to_string()).as_ref(), Ok(&host));
    assert_eq!(Host::parse(&text.to_ascii_uppercase()).as_ref(), Ok(&host));
    match host {
        Host::Address(address) => assert_eq!(address, address.to_canonical()),
        Host::Name(name) => {
            assert!(name.len() <= 253 && name.eq_ignore_ascii_case(text.strip_suffix('.').unwrap_or(text)));
            assert!(name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')));
            // As inet_aton(3) reads numbers.
            let is_number = |part: &str| match part.strip_prefix("0x") {
                Some(digits) => u32::from_str_radix(digits, 16).is_ok(),
                None => part.parse::<u64>().is_ok(),
            };
            assert!(!name.split('.').all(is_number), "a resolver reads {name} as an address");
        }
    }
}

fn query(packet: &[u8]) {
    let Some(question) = Question::parse(packet) else { return };
    assert_eq!(packet[2] & 0x80, 0, "a reply is answered");
    let (bare, full) = (question.reply(3, None), question.reply(0, Some(Ipv4Addr::new(198, 18, 0, 2))));
    let asked = &bare[12..];
    for (reply, code, answers) in [(&bare, 3, 0), (&full, 0, 1)] {
        assert!(reply[..2] == packet[..2] && reply[3] & 15 == code && reply[4..12] == [0, 1, 0, answers, 0, 0, 0, 0]);
        assert!(Question::parse(reply).is_none());
    }
    assert!(packet[12..].starts_with(asked) && full[12..].starts_with(asked) && full.len() == bare.len() + 16);
    let (name, kind) = asked.split_at(asked.len() - 4);
    assert_eq!(question.wants_address, kind == [0, 1, 0, 1]);
    if let Some(host) = question.host {
        let Host::Name(host) = host else { panic!("an address is taken for a name") };
        let labels = host.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
        assert!(Vec::from_iter(labels.chain([0])).eq_ignore_ascii_case(name), "{host} was not asked for");
    }
}

fn greet(sent: &[u8], step: u8) {
    let whole = Greeting::default().server_name(sent);
    let mut greeting = Greeting::default();
    let ends = (0..sent.len()).step_by(usize::from(step) + 1).chain([sent.len()]);
    let stepwise = ends.map(|end| greeting.server_name(&sent[..end])).find(|read| *read != Some(Poll::Pending));
    // Whole, it may be refused for what follows the greeting.
    let Some(Some(Poll::Ready(name))) = stepwise else { return assert!(!matches!(whole, Some(Poll::Ready(_)))) };
    assert!(whole.is_none() || whole == Some(Poll::Ready(name.clone())));

    let named = names_in(sent).expect("a greeting whose lengths do not add up is accepted");
    let hosts = named.iter().map(|name| String::from_utf8_lossy(name)).chain(["api.test".into(), "10.0.0.1".into()]);
    for host in hosts.filter_map(|host| Host::parse(&host).ok()) {
        let to = Endpoint { host, port: Endpoint::HTTPS };
        if check_name(name.as_deref(), &to).is_ok() {
            let is_it = |name: &Vec<u8>| match (str::from_utf8(name), &to.host) {
                // An address picks no site.
                (Ok(name), Host::Address(_)) => name.parse::<IpAddr>().is_ok(),
                (Ok(name), Host::Name(host)) => name.strip_suffix('.').unwrap_or(name).eq_ignore_ascii_case(host),
                (Err(_), _) => false,
            };
            assert!(named.iter().all(is_it), "a server may read another name than {to}");
            assert!(!named.is_empty() || matches!(to.host, Host::Address(_)));
        }
    }
}

/// Every host name in the greeting, by a second reading of RFC 8446 and RFC 6066.
fn names_in(mut sent: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut handshake = Vec::new();
    while let Some((&[kind, ..], record)) = sent.split_off(..3).zip(field(&mut sent, 2)) {
        handshake.extend(record.iter().filter(|_| kind == 0x16));
    }
    let mut hello = field(&mut handshake.get(1..)?, 3)?.get(34..)?;
    for length_bytes in [1, 2, 1] {
        field(&mut hello, length_bytes)?;
    }
    let (mut extensions, mut names) = (field(&mut hello, 2).unwrap_or_default(), Vec::new());
    while let Some((kind, mut body)) = extensions.split_off(..2).zip(field(&mut extensions, 2)) {
        let mut list = if kind == [0, 0] { field(&mut body, 2)? } else { &[] };
        while let Some(([0], name)) = list.split_off(..1).zip(field(&mut list, 2)) {
            names.push(name.to_vec());
        }
    }
    Some(names)
}

fn field<'a>(bytes: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..length_bytes)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    bytes.split_off(..length)
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// The extensions for these names, and for the signature algorithms that rustls insists on.
fn naming(names: &[u8]) -> Vec<u8> {
    [&[0, 0], &*sized(&sized(names)), &[0, 13, 0, 4, 0, 2, 4, 3]].concat()
}

fn hello(extensions: &[u8], record: u8) -> Vec<u8> {
    let body = [&[3, 3][..], &[7; 32], &[0, 0, 2, 0x13, 1, 1, 0], &sized(extensions)].concat();
    let message = [&[1, 0], &*sized(&body)].concat();
    message.chunks(usize::from(record) + 1).flat_map(|part| [&[0x16, 3, 1], &*sized(part)].concat()).collect()
}
