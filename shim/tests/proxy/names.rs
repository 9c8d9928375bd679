//! Clients that ignore `HTTPS_PROXY`, and the resolver that leads them to the proxy all the same.

use super::{INTERCEPTED, Lab, TUNNELLED, VALUE, local};
use crate::support::HOST;

#[test]
fn a_client_with_no_proxy_settings_has_the_same_rules_and_audit() {
    if !HOST.namespaces {
        return;
    }
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        direct = lambda port: socket.create_connection(('api.test', port))
        same(get('/', stream=strict().wrap_socket(direct(443), server_hostname='api.test')), (200, 'hello'))
        same(direct(7000).recv(9), b'greeting\n')
        same(get('/', stream=direct(80)), (200, 'hello'))
        assert fails(lambda: direct(8443))
        assert fails(lambda: strict().wrap_socket(direct(443), server_hostname='other.test'))
        assert fails(lambda: socket.getaddrinfo('other.test', 443))";
    lab.python(&local("--proxy-allow api.test,api.test:80,api.test:7000 --proxy-audit audit.jsonl"), code).ok();
    let allowed = [443, 7000, 80, 443].map(|port| format!("allow api.test:{port}"));
    assert_eq!(lab.decisions(), [&allowed[..], &["deny api.test:443".into(), "deny other.test:443".into()]].concat());
}

#[test]
fn a_client_with_no_proxy_settings_can_use_a_credential() {
    if !HOST.namespaces {
        return;
    }
    in_own_network!();
    let lab = Lab::new();
    let curl = "curl -sS --noproxy '*' -H x-api-key:$API_KEY https://api.test/v1";
    lab.run(&local(INTERCEPTED), curl).ok().prints("hello");
    assert_eq!(lab.seen("request"), [format!("api.test /v1 {VALUE}")]);
}

#[test]
fn a_client_with_no_proxy_settings_meets_the_address_guard() {
    if !HOST.namespaces {
        return;
    }
    in_own_network!();
    let lab = Lab::new();
    let code = "print(socket.create_connection(('loopback.test', 7000)).recv(8))";
    lab.python("--proxy-allow loopback.test:7000", code).prints("b''").says("is loopback");
    lab.python(&local("--proxy-allow loopback.test:7000"), code).prints("b'greeting'");
}

#[test]
fn a_refused_name_never_reaches_a_real_resolver() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        for name in 'secret.other.test', 'no.api.test':
            assert fails(lambda: socket.getaddrinfo(name, 443))
            same(connect(name + ':443')[0], 403)
        same(connect('yes.api.test:443')[0], 502)";
    lab.python("--proxy-allow '*.api.test' --proxy-deny no.api.test", code).ok();
    let mut names = lab.seen("lookup");
    names.dedup();
    assert_eq!(names, ["yes.api.test"]);
}

#[test]
fn the_resolver_outlives_packets_that_are_no_question() {
    if !HOST.namespaces {
        return;
    }
    in_own_network!();
    let code = r"
        server = open('/etc/resolv.conf').read().split()[1], 53
        header = b'\0\0\1\0\0\1\0\0\0\0\0\0'
        for packet in b'', b'\0', header, header + b'\xc0\x0c\0\1\0\1', header + b'\x3f' * 9000:
            socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(packet, server)
        socket.getaddrinfo('api.test', 443)";
    Lab::new().python(&local(TUNNELLED), code).ok();
}
