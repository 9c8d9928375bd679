//! A company's network: its proxy, its certificate authority, and no IPv6.

use super::{INTERCEPTED, Lab, TUNNELLED, VALUE, administer, local};

const COMPANY: &str = "http://staff:password@127.0.0.1:3128";
const CURL: &str = "curl -sSf -H x-api-key:$API_KEY https://api.test/v1";

#[test]
fn the_hosts_own_proxy_carries_tunnelled_and_intercepted_hosts() {
    in_own_network!();
    let lab = Lab::new().with_env("HTTPS_PROXY", COMPANY).with_env("http_proxy", COMPANY);
    for way in [TUNNELLED, INTERCEPTED] {
        lab.run(&format!("{way} --proxy-ca ca.pem"), &format!("{CURL} && ! env | grep password")).ok().prints("hello");
    }
    lab.run("--proxy-allow api.test:80", "curl -sSf http://api.test").ok().prints("hello");
    lab.run(TUNNELLED, "curl -sS https://other.test").exits(56);
    lab.run("--proxy-allow '*'", "curl -sS https://loopback.test").exits(56).says("is loopback");
    assert_eq!(lab.seen("connect"), ["api.test:443", "api.test:443", "api.test:80"]);
    assert_eq!(lab.seen("request")[1], format!("api.test /v1 {VALUE}"));
}

#[test]
fn no_proxy_and_a_chosen_address_go_around_the_hosts_proxy() {
    in_own_network!();
    let lab = Lab::new().with_env("HTTPS_PROXY", COMPANY);
    lab.run(&local(TUNNELLED), CURL).ok();
    let lab = lab.with_env("NO_PROXY", "api.test");
    lab.run(TUNNELLED, CURL).says("could not reach api.test:443");
    assert!(lab.seen("connect").is_empty());
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
    in_own_network!();
    let mut lab = Lab::new();
    for (url, why) in [("http", "your proxy answered 407"), ("socks5", "not an http:// one")] {
        lab = lab.with_env("HTTPS_PROXY", &format!("{url}://staff:mistaken@127.0.0.1:3128"));
        assert!(!lab.run(TUNNELLED, CURL).says("502").says(why).stderr.contains("mistaken"));
    }
}

#[test]
fn a_private_authority_is_trusted_only_when_named_and_its_key_is_not_passed_on() {
    in_own_network!();
    let lab = Lab::new();
    let flags = format!("{TUNNELLED} --proxy-resolve api.test=127.0.0.1:443");
    let script = format!("{CURL} && ! grep PRIVATE $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS");
    lab.sh("cat ../outside/ca.key ca.pem > both.pem; echo text > not.pem").ok();
    assert!(!lab.run(&flags, CURL).status.success());
    lab.run(&format!("{flags} --proxy-ca both.pem"), &script).ok().prints("hello");
    lab.run(&format!("{flags} --proxy-ca not.pem"), CURL).refused("no PEM certificate");
}

#[test]
fn a_host_without_ipv6_works() {
    in_own_network!();
    let lab = Lab::new();
    administer("ip -6 address flush dev lo").ok();
    let script = format!("{CURL} && curl -sS https://localhost:8443 && curl -sS https://other.test");
    let flags = local(&format!("{INTERCEPTED} --proxy-allow other.test --allow-net localhost:8443"));
    lab.run(&flags, &script).ok().prints("hellohellohello");
}
