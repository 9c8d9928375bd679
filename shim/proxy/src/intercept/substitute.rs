//! Placeholders to real values, in a request's target and headers. Bodies are passed on unread.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use porta_plan::{Binding, Endpoint};

use crate::Refusal;
use crate::secrets::Secret;

pub const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Safe in both a path and a query. Some servers take `id:key` in a path only as it is.
pub const IN_TARGET: &AsciiSet = &UNRESERVED.remove(b':').remove(b'@');
/// Some servers decode a path more than once.
const MAX_DECODINGS: usize = 4;
/// In one header or target, so that a request cannot be made to grow without bound.
const MAX_REPLACEMENTS: usize = 8;

#[derive(Debug, Default)]
pub struct Sent {
    pub names: Vec<String>,
    /// Each Basic login as it was sent, and as the command wrote it.
    pub logins: Vec<(String, String)>,
}

pub fn in_request(
    secrets: &[Secret],
    to: &Endpoint,
    target: &mut String,
    headers: &mut HeaderMap,
) -> Result<Sent, Refusal> {
    let path = target.split('?').next().unwrap_or_default().to_owned();
    let mut sent = Sent::default();
    for secret in secrets {
        let mut is_used = target.contains(&secret.placeholder);
        if is_used {
            let encoded = utf8_percent_encode(&secret.value, IN_TARGET).to_string();
            *target = target.replacen(&secret.placeholder, &encoded, MAX_REPLACEMENTS);
        }
        for value in headers.values_mut() {
            let replaced = replace(value.as_bytes(), secret).or_else(|| in_login(value, secret, &mut sent));
            if let Some(replaced) = replaced {
                *value = HeaderValue::from_bytes(&replaced).map_err(|_| Refusal::malformed("a header is malformed"))?;
                // Kept out of HTTP/2's compression table, whose size would tell of it.
                value.set_sensitive(true);
                is_used = true;
            }
        }
        if !is_used {
            continue;
        }
        // A value may start or end with a slash. All are taken to, since a refusal must tell nothing of one.
        let at_worst = secrets.iter().fold(path.clone(), |path, secret| path.replace(&secret.placeholder, "/"));
        if !secret.bindings.iter().any(|binding| covers(binding, to, &path) && covers(binding, to, &at_worst)) {
            return Err(Refusal::by_policy(format!(
                "the credential {} is not bound to this host and path",
                secret.name
            )));
        }
        sent.names.push(secret.name.clone());
    }
    Ok(sent)
}

/// `None` if the placeholder is not there.
fn replace(text: &[u8], secret: &Secret) -> Option<Vec<u8>> {
    let placeholder = secret.placeholder.as_bytes();
    let (mut replaced, mut rest) = (Vec::new(), text);
    for _ in 0..MAX_REPLACEMENTS {
        let Some(at) = rest.windows(placeholder.len()).position(|window| window == placeholder) else { break };
        replaced.extend([&rest[..at], secret.value.as_bytes()].concat());
        rest = &rest[at + placeholder.len()..];
    }
    (rest.len() < text.len()).then(|| [&replaced, rest].concat())
}

fn in_login(value: &HeaderValue, secret: &Secret, sent: &mut Sent) -> Option<Vec<u8>> {
    let (scheme, written) =
        value.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let real = BASE64_STANDARD.encode(replace(&BASE64_STANDARD.decode(written.trim()).ok()?, secret)?);
    // With two credentials in one login, what was "written" holds the first one's real value by now.
    let earlier = sent.logins.iter().position(|(real, _)| real == written.trim());
    let written = earlier.map_or_else(|| written.trim().to_owned(), |at| sent.logins.remove(at).1);
    sent.logins.push((real.clone(), written));
    Some(format!("{scheme} {real}").into_bytes())
}

/// Servers normalise paths in many ways, so a path that any of them might climb out of is outside.
fn covers(binding: &Binding, to: &Endpoint, path: &str) -> bool {
    let is_beneath = path.strip_prefix(&binding.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    binding.host.covers(to) && (binding.path.is_empty() || (is_beneath && !may_climb(path)))
}

fn may_climb(path: &str) -> bool {
    let mut path = path.to_owned();
    for _ in 0..MAX_DECODINGS {
        // `..;x`, `.. ` and `...` are all `..` to some server.
        let is_dots = |segment: &str| {
            segment
                .strip_prefix("..")
                .is_some_and(|rest| !rest.trim_start_matches('.').starts_with(char::is_alphanumeric))
        };
        if path.split(['/', '\\']).any(is_dots) {
            return true;
        }
        match percent_decode_str(&path).decode_utf8() {
            Ok(decoded) if decoded == path => return false,
            Ok(decoded) => path = decoded.into_owned(),
            // Overlong UTF-8 spells a dot too.
            Err(_) => return true,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use hyper::header::AUTHORIZATION;
    use porta_plan::{HostRule, Pattern};

    use super::*;

    fn secret(name: &str, value: &str) -> Secret {
        let host = HostRule { pattern: Pattern::Exact(endpoint("api.test").host), port: None };
        let bindings = vec![Binding { host, path: "/v1".into() }];
        Secret { name: name.into(), placeholder: format!("porta-cred-{name}"), value: value.into(), bindings }
    }

    fn endpoint(host: &str) -> Endpoint {
        Endpoint::parse(host, Some(443)).unwrap()
    }

    fn send(host: &str, target: &str, authorization: &str) -> Result<(String, String, Sent), Refusal> {
        let (mut target, mut headers) =
            (target.to_owned(), HeaderMap::from_iter([(AUTHORIZATION, authorization.parse().unwrap())]));
        let sent =
            in_request(&[secret("A", "s/e+c:r"), secret("B", "two")], &endpoint(host), &mut target, &mut headers)?;
        Ok((target, headers[AUTHORIZATION].to_str().unwrap().into(), sent))
    }

    #[test]
    fn each_place_gets_the_value_in_its_own_spelling() {
        let (target, header, sent) =
            send("api.test", "/v1/porta-cred-A?k=porta-cred-A", "Bearer porta-cred-A").unwrap();
        assert_eq!(
            (&*target, &*header, sent.names),
            ("/v1/s%2Fe%2Bc:r?k=s%2Fe%2Bc:r", "Bearer s/e+c:r", vec!["A".into()])
        );
        let [written, real] = ["porta-cred-A:porta-cred-B", "s/e+c:r:two"].map(|login| BASE64_STANDARD.encode(login));
        let (_, header, sent) = send("api.test", "/v1", &format!("basic {written}")).unwrap();
        assert_eq!((header, sent.logins), (format!("basic {real}"), vec![(real, written)]));
    }

    #[test]
    fn a_placeholder_goes_only_where_it_is_bound() {
        for inside in ["/v1", "/v1/", "/v1?x=/../", "/v1/a..b/..c/x.", "/v1/a%2Fb", "/v1/100%"] {
            assert!(send("api.test", inside, "porta-cred-A").is_ok(), "{inside}");
        }
        for outside in [
            "/",
            "/v10",
            "/V1",
            "//v1",
            "/v1/../admin",
            "/v1/%2e%2E/x",
            "/v1/%252e%252e/x",
            "/v1/..;/x",
            "/v1/a%5c..%5c..",
            "/v1/%c0%ae%c0%ae",
        ] {
            assert!(send("api.test", outside, "porta-cred-A").is_err(), "{outside}");
            assert!(send("api.test", outside, "none").is_ok(), "{outside}");
        }
        assert!(
            send("other.test", "/v1", "porta-cred-A").is_err() && send("api.test:444", "/v1", "porta-cred-A").is_err()
        );
    }

    #[test]
    fn a_value_cannot_complete_a_step_upwards() {
        for path in ["/v1/..porta-cred-A", "/v1/%2e.porta-cred-B", "/v1/porta-cred-A../porta-cred-A../x"] {
            assert!(send("api.test", path, "porta-cred-A").is_err(), "{path}");
        }
        assert!(send("api.test", "/v1/bot.porta-cred-A.json", "none").is_ok());
    }

    /// As a server might: decode some number of times, split on either slash, drop parameters, fold the dots.
    fn served_as(path: &str, decodings: usize) -> Vec<String> {
        let path =
            (0..decodings).fold(path.to_owned(), |path, _| percent_decode_str(&path).decode_utf8_lossy().into_owned());
        let mut segments = Vec::new();
        for segment in path.split(['/', '\\']).map(|segment| segment.split(';').next().unwrap()) {
            match segment {
                "" | "." => {}
                ".." => drop(segments.pop()),
                _ => segments.push(segment.to_owned()),
            }
        }
        segments
    }

    #[test]
    fn no_path_that_is_let_through_is_served_outside_its_binding() {
        let mut random = fastrand::Rng::with_seed(5);
        let pieces = ["/", "/", "/", ".", "..", "%2e", "%252E", "%2f", "%5C", ";x", "a", "v1", "0"];
        let mut allowed = 0;
        for _ in 0..20_000 {
            let path: String =
                ["/v1"].into_iter().chain((0..random.usize(..7)).map(|_| random.choice(pieces).unwrap())).collect();
            if send("api.test", &path, "porta-cred-A").is_ok() {
                assert!(
                    (0..3).all(|decodings| served_as(&path, decodings).first().is_some_and(|top| top == "v1")),
                    "{path}"
                );
                allowed += 1;
            }
        }
        assert!((2000..18_000).contains(&allowed));
    }
}
