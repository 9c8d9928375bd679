//! Real values back to placeholders, in whatever a server sends.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue};
use percent_encoding::utf8_percent_encode;

use super::substitute::{IN_TARGET, UNRESERVED};
use crate::secrets::Secret;

/// Whether the end of a chunk is held back depends on no more of a value than this. If it depended on all of it, a
/// command that can make a server echo could guess the value a byte at a time, by seeing what is held.
const TELLING_BYTES: usize = 4;
/// A shorter piece of base64 would turn up by chance.
const MIN_BASE64_BYTES: usize = 12;
/// A shorter value may be part of an ordinary header's name.
const MIN_TELLING_NAME_BYTES: usize = 8;

/// Each spelling of each real value, and what the command sees in its place.
pub struct Forms {
    pairs: Vec<(String, String)>,
    finder: AhoCorasick,
    longest: usize,
}

impl Forms {
    pub fn of(secrets: &[Secret], logins: &[(String, String)]) -> Self {
        let mut pairs = logins.to_vec();
        for Secret { value, placeholder, .. } in secrets {
            let in_json = serde_json::Value::from(&**value).to_string();
            let in_json = &in_json[1..in_json.len() - 1];
            let in_urls = [IN_TARGET, UNRESERVED].map(|set| utf8_percent_encode(value, set).to_string());
            let spellings = [value.clone(), in_json.to_owned(), in_json.replace('/', "\\/")].into_iter().chain(in_urls);
            pairs.extend(spellings.map(|spelling| (spelling, placeholder.clone())));
            // A login that was sent earlier, under any user name, and comes back now.
            let inside_base64 = (0..3).map(|offset| (base64_core(value, offset), base64_core(placeholder, offset)));
            pairs.extend(inside_base64.filter(|(real, _)| real.len() >= MIN_BASE64_BYTES));
        }
        pairs.sort();
        pairs.dedup_by(|a, b| a.0 == b.0);
        let finder =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(pairs.iter().map(|(real, _)| real));
        let finder = finder.expect("values and logins are limited to far less than the automaton can hold");
        Self { longest: pairs.iter().map(|(real, _)| real.len()).max().unwrap_or_default(), pairs, finder }
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    pub fn replace(&self, text: &[u8]) -> Vec<u8> {
        let (mut replaced, done) = self.replace_starting_before(text.len(), text, 0);
        replaced.extend(&text[done..]);
        replaced
    }

    /// The text from `done` to the end of the last value, and where that is. Values may overlap, and skipping the one
    /// that starts second would show the rest of it.
    fn replace_starting_before(&self, end: usize, text: &[u8], mut done: usize) -> (Vec<u8>, usize) {
        let (mut replaced, mut from) = (Vec::new(), 0);
        while let Some(found) = self.finder.find(Input::new(text).range(from..)).filter(|found| found.start() < end) {
            if found.end() > done {
                replaced.extend(&text[done..found.start().max(done)]);
                replaced.extend(self.pairs[found.pattern()].1.as_bytes());
                done = found.end();
            }
            from = found.start() + 1;
        }
        (replaced, done)
    }

    pub fn replace_in_headers(&self, headers: &mut HeaderMap) {
        // Names arrive in lower case, and one cannot be changed in place.
        let holds = |name: &str, real: &str| {
            real.len() >= MIN_TELLING_NAME_BYTES
                && name.as_bytes().windows(real.len()).any(|part| part.eq_ignore_ascii_case(real.as_bytes()))
        };
        let telling = headers.keys().filter(|name| self.pairs.iter().any(|(real, _)| holds(name.as_str(), real)));
        for name in Vec::from_iter(telling.cloned()) {
            headers.remove(name);
        }
        for value in headers.values_mut().filter(|value| self.finder.is_match(value.as_bytes())) {
            *value = HeaderValue::from_bytes(&self.replace(value.as_bytes())).unwrap_or(HeaderValue::from_static(""));
        }
    }

    /// The first place where a value may have begun and not yet ended.
    fn unfinished(&self, text: &[u8]) -> usize {
        let may_begin = |rest: &[u8], real: &[u8]| {
            rest.len() < real.len()
                && real.starts_with(&rest[..rest.len().min(TELLING_BYTES)])
                && !rest.iter().any(|byte| (*byte <= b' ' || *byte == b'"') && !real.contains(byte))
        };
        let mut places = text.len().saturating_sub(self.longest)..text.len();
        places
            .find(|&at| self.pairs.iter().any(|(real, _)| may_begin(&text[at..], real.as_bytes())))
            .unwrap_or(text.len())
    }
}

/// The characters of base64 that depend on `text` alone, when `offset` other bytes stand before it.
fn base64_core(text: &str, offset: usize) -> String {
    let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], text.as_bytes()].concat());
    encoded.get((offset * 4).div_ceil(3)..(offset + text.len()) * 4 / 3).unwrap_or_default().to_owned()
}

/// Replaces in a stream, holding back only an end that may be the start of a value.
pub struct Scrubber {
    pub forms: Arc<Forms>,
    held: Bytes,
    /// How much of `held` is the end of a value that was replaced already.
    covered: usize,
}

impl Scrubber {
    pub fn new(forms: Arc<Forms>) -> Self {
        Self { forms, held: Bytes::new(), covered: 0 }
    }

    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let text = if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() };
        let end = self.forms.unfinished(&text);
        self.release(&text, end)
    }

    pub fn finish(&mut self) -> Bytes {
        let text = std::mem::take(&mut self.held);
        self.release(&text, text.len())
    }

    fn release(&mut self, text: &Bytes, end: usize) -> Bytes {
        let (mut replaced, done) = self.forms.replace_starting_before(end, text, self.covered);
        (self.held, self.covered) = (Bytes::copy_from_slice(&text[end..]), done.saturating_sub(end));
        let rest = text.slice(done.min(end)..end);
        if replaced.is_empty() {
            return rest;
        }
        replaced.extend(&rest);
        replaced.into()
    }
}

#[cfg(test)]
pub mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    pub const VALUE: &str = "sk-ab/sk-abc+0123456789";

    pub fn forms() -> Arc<Forms> {
        let secret = |value: &str| Secret {
            name: String::new(),
            placeholder: "<P>".into(),
            value: value.into(),
            bindings: Vec::new(),
        };
        Arc::new(Forms::of(&[secret(VALUE), secret("sk-ab/s")], &[]))
    }

    #[test]
    fn however_a_stream_is_cut_it_comes_out_as_if_whole() {
        let (forms, mut random) = (forms(), fastrand::Rng::with_seed(6));
        let pieces =
            [VALUE, "sk-ab%2Fsk-abc%2B0123456789", "sk-ab\\/sk-abc+0123456789", "sk-ab/", "s", "k-", " ", "\n", "x"];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..9)).map(|_| random.choice(pieces).unwrap()).collect();
            let (mut scrubber, mut rest, mut out) =
                (Scrubber::new(forms.clone()), Bytes::from(text.clone()), Vec::new());
            while !rest.is_empty() {
                out.extend(scrubber.push(rest.split_to(random.usize(..=rest.len().min(30)))));
            }
            out.extend(scrubber.finish());
            assert_eq!(out, forms.replace(text.as_bytes()), "{text}");
            assert!(!String::from_utf8(out).unwrap().contains("0123456789"), "{text}");
        }
    }

    #[test]
    fn an_event_is_never_held_back() {
        for event in ["data: sk-a\n\n", "{\"text\":\"sk-ab\"}", "tick 1"] {
            assert_eq!(Scrubber::new(forms()).push(event.into()), event);
        }
    }

    #[test]
    fn what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one() {
        let [right, wrong] = ["x sk-ab/", "x sk-aZZ"].map(|guess| Scrubber::new(forms()).push(guess.into()));
        assert_eq!((&right[..], &wrong[..]), (&b"x "[..], &b"x "[..]));
    }

    #[test]
    fn a_value_is_found_inside_any_login() {
        for user in ["", "a", "ab", "abc"] {
            let login = BASE64_STANDARD.encode(format!("{user}:{VALUE}"));
            assert!(forms().replace(login.as_bytes()).len() < login.len() - 20);
        }
    }
}
