//! Placeholders to real values in a request, and back in a body or a WebSocket.
#![no_main]

#[path = "../../../shim/proxy/src/intercept/scrub.rs"]
mod scrub;
#[path = "../../../shim/proxy/src/intercept/substitute.rs"]
mod substitute;
#[allow(dead_code, reason = "`relay` needs sockets")]
#[path = "../../../shim/proxy/src/intercept/websocket.rs"]
mod websocket;

/// What those modules name in the rest of the proxy.
mod accept {
    pub struct Slot;
}

mod secrets {
    #[derive(Clone)]
    pub struct Secret {
        pub name: String,
        pub placeholder: String,
        pub value: String,
        pub bindings: Vec<porta_plan::Binding>,
    }
}

use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::PathAndQuery;
use percent_encoding::{percent_decode, utf8_percent_encode};
use porta_fuzz::{corpus, refusal};
use porta_plan::{Binding, Endpoint, Host, HostRule, Pattern};
use refusal::Refusal;
use scrub::{Forms, Scrubber};
use secrets::Secret;

/// Between the parts of an input. Like the bytes that `expand` replaces, it is in no UTF-8.
const PART: u8 = 0xff;
/// Each credential's host, and the first segment of its path.
const BOUND: [(&str, &str); 2] = [("a.test", "v1"), ("a.test", "v2")];
/// Other high bytes in a target stand for these, since coverage does not lead towards a path that climbs.
const PATH_PIECES: &[&[u8]] = &[b"/", b"/.", b"/..", b".", b"%2e", b"%252E", b"%2f", b"%5c", b";", b"\xf5", b"\xfa"];

/// Values that overlap each other and themselves. Making `Forms` is slow, so most inputs use these.
static USUAL: LazyLock<[(Vec<Secret>, Arc<Forms>); 3]> = LazyLock::new(|| {
    [["sk-ab/sk-abc+0123456789", "sk-ab/s"], ["/k9 \"é\\/k9 \"é", "é\\/zz/"], ["zzyzzyzzyzzy", "yz"]].map(prepared)
});

libfuzzer_sys::fuzz_target!(init: corpus::begin(first_inputs), |input: &[u8]| {
    run(input);
});

fn first_inputs() -> Vec<Vec<u8>> {
    let inputs: [&[u8]; _] = [
        b"\0\x03\x01\x07\xffdata: \xf5 \xf6\xf7\xf8\xf9\n",
        b"\x01\0/v1/\xf5?k=\xf5\xffBearer \xf5\xff\x01user:\xf5",
        b"\x01\0/v2/%2e/..a\xff\x01\xfa:",
        b"\x02\x01a \xf9\xff\x89\xf5\xff\x80\xf5",
        b"\x03\x01\x02ab\x80\x7e\0\x01c",
    ];
    let values: [&[u8]; _] = [b"\0", b"\x01", b"\x02", b"\x03first/value\xffsecond\xff"];
    values.iter().flat_map(|values| inputs.map(|input| [values, input].concat())).collect()
}

fn run(mut input: &[u8]) -> Option<()> {
    let (secrets, forms) = match input.split_off_first()? {
        3 => &prepared([value(&mut input)?, value(&mut input)?]),
        &usual => USUAL.get(usize::from(usual))?,
    };
    match *input.split_off_first()? {
        0 => body(secrets, forms, part(&mut input), &expand(input, secrets)),
        1 => request(secrets, forms, input)?,
        2 => {
            let frames = input.split(|&byte| byte == PART).filter_map(<[u8]>::split_first).flat_map(|(first, text)| {
                let payload = expand(text, secrets);
                [&[*first, 127][..], &(payload.len() as u64).to_be_bytes(), &payload].concat()
            });
            socket(secrets, forms, &Vec::from_iter(frames));
        }
        3 => socket(secrets, forms, &expand(input, secrets)),
        _ => {}
    }
    Some(())
}

fn part<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let part = input.split(|&byte| byte == PART).next().unwrap();
    *input = input.get(part.len() + 1..).unwrap_or_default();
    part
}

/// One that the proxy would accept. None holds a placeholder, since the real ones cannot be guessed.
fn value<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    let value = str::from_utf8(part(input)).ok()?.trim();
    ((1..64).contains(&value.len()) && !value.contains(char::is_control) && !value.contains("5f3a")).then_some(value)
}

fn prepared(values: [&str; 2]) -> (Vec<Secret>, Arc<Forms>) {
    let secrets = Vec::from_iter(values.into_iter().zip(BOUND).map(|(value, (host, top))| {
        let host = HostRule { pattern: Pattern::Exact(Host::parse(host).unwrap()), port: None };
        let bindings = vec![Binding { host, path: format!("/{top}") }];
        Secret { name: top.into(), placeholder: format!("porta-cred-{top}-5f3a"), value: value.into(), bindings }
    }));
    let forms = Arc::new(Forms::of(&secrets, &[]));
    (secrets, forms)
}

/// As it is, in JSON, and in a URL.
fn spellings(value: &str) -> [String; 3] {
    let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
    [value.into(), in_json, utf8_percent_encode(value, substitute::UNRESERVED).to_string()]
}

/// Five bytes for each credential stand for its spellings, its base64 and its first half.
fn expand(text: &[u8], secrets: &[Secret]) -> Vec<u8> {
    let words = Vec::from_iter(secrets.iter().flat_map(|Secret { value, .. }| {
        let words = spellings(value).into_iter().chain([BASE64_STANDARD.encode(format!("u:{value}"))]);
        words.map(String::into_bytes).chain([value.as_bytes()[..value.len() / 2].to_vec()])
    }));
    let mut expanded = Vec::new();
    for &byte in text {
        expanded.extend(words.get(usize::from(byte.wrapping_sub(0xf5))).map_or(&[byte][..], Vec::as_slice));
    }
    expanded
}

fn places(text: &[u8], word: &[u8]) -> impl Iterator<Item = usize> {
    (0..text.len()).filter(move |&at| text[at] == word[0] && text[at..].starts_with(word))
}

/// A short value can turn up inside what replaced it, which tells nothing.
fn assert_hidden(secrets: &[Secret], shown: &[u8]) {
    let mut rest = shown.to_vec();
    for Secret { placeholder, .. } in secrets {
        let in_base64 = ["", "a", "ab"].map(|before| {
            let whole = BASE64_STANDARD.encode(format!("{before}{placeholder}"));
            whole[(before.len() * 4).div_ceil(3)..(before.len() + placeholder.len()) * 4 / 3].to_owned()
        });
        for word in in_base64.iter().chain([placeholder]) {
            places(shown, word.as_bytes()).for_each(|at| rest[at..at + word.len()].fill(0));
        }
    }
    for Secret { value, .. } in secrets {
        // Only of a long value is the base64 looked for.
        let in_base64 = (value.len() >= 10).then(|| BASE64_STANDARD.encode(format!("u:{value}")));
        for word in spellings(value).into_iter().chain(in_base64) {
            assert_eq!(places(&rest, word.as_bytes()).next(), None, "{word} in {}", shown.escape_ascii());
        }
    }
}

fn body(secrets: &[Secret], forms: &Arc<Forms>, cuts: &[u8], text: &[u8]) {
    let (mut scrubber, mut rest, mut shown) = (Scrubber::new(forms.clone()), Bytes::copy_from_slice(text), Vec::new());
    for &cut in cuts {
        shown.extend(scrubber.push(rest.split_to(rest.len().min(cut.into()))));
    }
    shown.extend([scrubber.push(rest), scrubber.finish()].concat());
    assert_hidden(secrets, &shown);
    assert_eq!(shown, forms.replace(text), "where the stream is cut matters");
}

fn request(secrets: &[Secret], forms: &Forms, mut input: &[u8]) -> Option<()> {
    let to = ["a.test:443", "b.a.test:443", "a.test:444"].get(usize::from(*input.split_off_first()?))?;
    let to = Endpoint::parse(to, None).unwrap();
    let as_seen = |secret: &Secret| Secret { value: secret.placeholder.clone(), ..secret.clone() };
    let seen = Vec::from_iter(secrets.iter().map(as_seen));
    let pieces = part(&mut input).iter().flat_map(|byte| match byte {
        0x80..0xf5 => PATH_PIECES[usize::from(*byte) % PATH_PIECES.len()],
        _ => std::slice::from_ref(byte),
    });
    let written = PathAndQuery::try_from(&*expand(&Vec::from_iter(pieces.copied()), &seen)).ok()?.as_str().to_owned();
    let mut written_headers = HeaderMap::new();
    for text in input.split(|&byte| byte == PART).take(4) {
        let text = match expand(text, &seen) {
            text if text.starts_with(&[1]) => format!("Basic {}", BASE64_STANDARD.encode(&text[1..])).into_bytes(),
            text => text,
        };
        written_headers.append(AUTHORIZATION, HeaderValue::from_bytes(&text).ok()?);
    }

    let (mut target, mut headers) = (written.clone(), written_headers.clone());
    let sent = substitute::in_request(secrets, &to, &mut target, &mut headers).ok()?;
    assert_eq!(sent.names.is_empty(), target == written && headers == written_headers, "the audit is wrong");
    assert_eq!(PathAndQuery::try_from(&*target).unwrap().as_str(), target);
    assert_eq!(target.matches(['/', '?', '&']).count(), written.matches(['/', '?', '&']).count());
    for (_, (host, top)) in secrets.iter().zip(BOUND).filter(|(secret, _)| sent.names.contains(&secret.name)) {
        assert_eq!((&*to.host.bare(), to.port), (host, Endpoint::HTTPS));
        // A value that climbs by itself is its owner's doing.
        let climbs = secrets.iter().any(|secret| secret.value.contains(['.', '%']) || secret.value.len() < 4);
        let path = if climbs { &written } else { &target };
        let mut path = path.split('?').next().unwrap().as_bytes().to_vec();
        for _ in 0..4 {
            assert_eq!(served_from(&path), Some(top.as_bytes()), "{target}");
            path = percent_decode(&path).collect();
        }
    }

    assert!(headers.values().zip(written_headers.values()).all(|(now, before)| now == before || now.is_sensitive()));

    // A server that echoes the request.
    let forms = if sent.logins.is_empty() { forms } else { &Forms::of(secrets, &sent.logins) };
    let is_written =
        |login: &str| written_headers.values().any(|value| places(value.as_bytes(), login.as_bytes()).count() > 0);
    assert!(sent.logins.iter().all(|(_, shown)| is_written(shown)), "a login comes back with a value in it");
    for (real, shown) in &sent.logins {
        assert!(forms.replace(real.as_bytes()) != real.as_bytes() || real == shown);
    }
    let telling = secrets.iter().filter(|secret| secret.value.len() >= 8);
    for name in telling.filter_map(|secret| HeaderName::try_from(format!("x-{}", secret.value)).ok()) {
        headers.insert(name, HeaderValue::from(0));
    }
    forms.replace_in_headers(&mut headers);
    assert!(headers.keys().all(|name| name == AUTHORIZATION));
    // A login comes back as it was written, which may hold a short value by chance.
    if sent.logins.is_empty() {
        assert_hidden(secrets, &forms.replace(target.as_bytes()));
        headers.values().for_each(|value| assert_hidden(secrets, value.as_bytes()));
    }
    Some(())
}

/// The first segment as a server might see it: with either slash, no parameters, and the dots folded.
fn served_from(path: &[u8]) -> Option<&[u8]> {
    let mut segments = Vec::new();
    for segment in path.split(|byte| b"/\\".contains(byte)) {
        match segment.split(|&byte| byte == b';').next().unwrap().trim_ascii_end() {
            b"" | b"." => {}
            b".." => drop(segments.pop()),
            segment => segments.push(segment),
        }
    }
    segments.first().copied()
}

fn socket(secrets: &[Secret], forms: &Arc<Forms>, sent: &[u8]) {
    let mut shown = Vec::new();
    // Slices are always ready.
    let waker = &mut Context::from_waker(Waker::noop());
    assert!(pin!(websocket::scrub_frames(sent, &mut shown, forms.clone())).poll(waker).is_ready());
    let ((sent, _), (shown, rest)) = (frames(sent), frames(&shown));
    assert!(rest.is_empty() && sent.len() == shown.len());
    let (mut message, mut shown_message) = (Vec::new(), Vec::new());
    for ((first, payload), (shown_first, shown)) in sent.into_iter().zip(shown) {
        assert_eq!(first, shown_first);
        if first & 8 != 0 {
            assert!(shown.len() <= 125 && forms.replace(payload).starts_with(shown));
            continue;
        }
        message.extend(payload);
        shown_message.extend(shown);
        if first & 0x80 != 0 {
            assert_hidden(secrets, &shown_message);
            assert_eq!(std::mem::take(&mut shown_message), forms.replace(&std::mem::take(&mut message)));
        }
    }
    assert!(forms.replace(&message).starts_with(&shown_message));
}

/// The whole frames with no mask and no extension that `bytes` starts with, and the rest.
fn frames(mut bytes: &[u8]) -> (Vec<(u8, &[u8])>, &[u8]) {
    let mut frames = Vec::new();
    while let &[first, length @ ..128, ref rest @ ..] = bytes
        && first & 0x70 == 0
        && let Some((long, rest)) = rest.split_at_checked([0, 2, 8][usize::from(length.saturating_sub(125))])
        && let long = long.iter().map(|&byte| usize::from(byte)).reduce(|length, byte| length << 8 | byte)
        && let Some((payload, rest)) = rest.split_at_checked(long.unwrap_or(length.into()))
    {
        frames.push((first, payload));
        bytes = rest;
    }
    (frames, bytes)
}
