//! Which hosts and ports a client of `HTTPS_PROXY` reaches.

use super::{INTERCEPTED, Lab, TUNNELLED, administer, local};

#[test]
fn only_allowed_hosts_are_reached_and_a_refusal_names_the_rule_to_add() {
    in_own_network!();
    let (lab, flags) = (Lab::new(), local(TUNNELLED));
    lab.run(&flags, "curl -sS https://other.test").exits(56).says("403").says("add --proxy-allow other.test");
    let advice = "porta: other.test:80: no rule allows it; add --proxy-allow other.test:80\n403";
    lab.run(&flags, "curl -sS -w '%{http_code}' http://other.test").prints(advice);
    assert!(lab.seen("connection").is_empty());
    lab.run(&flags, "curl -sS https://API.Test").ok().prints("hello");
}

#[test]
fn a_wildcard_matches_whole_labels_and_a_denial_beats_it() {
    in_own_network!();
    let code = "
        for host in 'api.test', 'a.api.test', 'a.b.API.test.': same(connect(host + ':443')[0], 200)
        for host in 'xapi.test', 'api.test.other.test', 'no.api.test', 'NO.api.test.': same(connect(host + ':443')[0], 403)";
    let flags = local("--proxy-allow '*.api.test' --proxy-deny no.api.test");
    Lab::new().python(&flags, code).ok().says("--proxy-deny no.api.test refuses it");
}

#[test]
fn a_deny_list_alone_leaves_every_other_host_open() {
    in_own_network!();
    let code = "same([connect(to)[0] for to in ('api.test:443', 'other.test:443', 'api.test:7000')], [200, 403, 403])";
    Lab::new().python(&local("--proxy-deny other.test"), code).ok();
}

#[test]
fn a_policy_file_and_a_stored_plan_filter_as_flags_do() {
    in_own_network!();
    let lab = Lab::new();
    let script = r#"printf '%s\n' '[proxy]' 'allow = ["*.test"]' 'deny = ["other.test"]' 'ca = ["ca.pem"]' \
            'resolve = ["*.test=127.0.0.1:443"]' > porta.toml
        porta compile --trust $MODE -o plan.bin >&2 &&
        porta-exec plan.bin -- sh -c 'curl -sS https://api.test && curl -sS https://other.test'"#;
    lab.sh(script).exits(56).prints("hello").says("--proxy-deny other.test");
}

#[test]
fn another_port_or_plain_http_needs_a_rule_that_names_it() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        print(connect('api.test:7000')[0], connect('api.test:443')[0])
        print(get('http://api.test/', dict([LOGIN.split(': ')]), dial())[0])";
    lab.python(&local(TUNNELLED), code).ok().prints("403 200\n403").says("add --proxy-allow api.test:7000");
    lab.python(&local("--proxy-allow api.test:7000,api.test:80"), code).ok().prints("200 403\n200");
    assert_eq!(lab.seen("request"), ["api.test / -"]);
    assert!(!lab.seen("header").contains(&"proxy-authorization".into()));
}

#[test]
fn a_rule_with_no_port_lets_only_tls_through() {
    in_own_network!();
    let lab = Lab::new();
    let code = "print(fails(lambda: get('/', stream=tunnel('api.test:443'))))";
    let to_plain = "--proxy-resolve api.test=127.0.0.1:80 --proxy-allow api.test";
    lab.python(to_plain, code).ok().prints("True").says("this is not TLS");
    assert!(lab.seen("request").is_empty());
    lab.python(&format!("{to_plain}:443"), code).ok().prints("False");
}

#[test]
fn the_proxy_serves_only_the_holder_of_this_runs_token() {
    in_own_network!();
    let lab = Lab::new();
    let earlier = lab.python(&local(TUNNELLED), "print(LOGIN)").ok().stdout.trim().to_owned();
    let code = format!(
        "for login in 'X: y', '{earlier}', LOGIN[:-4], 'Proxy-Authorization: Basic':
            same(connect('api.test:443', login)[0], 407)
        same(get('http://api.test/', stream=dial())[0], 407)
        same(connect('api.test:443')[0], 200)
        same({{os.environ[name] for name in ('HTTP_PROXY', 'http_proxy', 'https_proxy')}}, {{PROXY.geturl()}})"
    );
    lab.python(&local(TUNNELLED), &code).ok();
}

#[test]
fn a_host_that_could_be_read_two_ways_is_refused_unresolved() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        for host in ('127.1', '0x7f000001', '2130706433', '0177.0.0.1', 'api..test', 'other.test@api.test', 'api%2etest',
                     'api.test\0.other.test', 'api.test\\.other.test', 'api\u3002test', '[::1%25lo]', 'a' * 64 + '.test'):
            same((host, connect(host + ':443')[0]), (host, 400))
        for to in 'api.test', 'api.test:0', 'api.test:65979': same((to, connect(to)[0]), (to, 400))
        same(connect('api.test:443')[0], 200)";
    lab.python(&local("--proxy-allow '*'"), code).ok();
    assert!(lab.seen("lookup").is_empty());
}

#[test]
fn the_tls_greeting_must_name_the_connect_host() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        context = strict()
        context.check_hostname = False
        greet = lambda name: context.wrap_socket(tunnel('api.test:443'), server_hostname=name)
        assert fails(lambda: greet('other.test')) and fails(lambda: greet(None))
        same(get('/v1', stream=greet('API.test')), (200, 'hello'))";
    for way in [TUNNELLED, INTERCEPTED] {
        let flags = local(&format!("{way} --proxy-allow other.test"));
        lab.python(&flags, code).ok().says("names other.test instead").says("names no host instead");
    }
}

#[test]
fn a_tls_greeting_in_many_records_is_checked_too() {
    in_own_network!();
    let code = r"
        def answer(name):
            out = ssl.MemoryBIO()
            fails(strict().wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake)
            hello, stream = out.read()[5:], tunnel('api.test:443')
            for piece in (hello[at:at + 16] for at in range(0, len(hello), 16)):
                stream.sendall(b'\x16\3\1\0' + bytes([len(piece)]) + piece)
            return stream.recv(1)
        same(answer('api.test'), b'\x16')
        assert fails(lambda: answer('other.test'))";
    Lab::new().python(&local(TUNNELLED), code).ok().says("names other.test instead");
}

#[test]
fn the_host_header_must_name_the_connect_host() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        for stream in secure(), tunnel('api.test:80'):
            for headers in {'host': 'other.test'}, {'host': 'api.test:8443'}, {'Host': 'other.test'}, {'host': ''}:
                same(get('/v1/no', headers, stream)[0], 403)
            same(get('https://other.test/v1/no', stream=stream)[0], 403)
            same(get('/v1/yes', {'x-api-key': None}, stream)[0], 200)
        same(get('http://api.test/no', dict([LOGIN.split(': ')], host='other.test'), dial())[0], 403)";
    lab.python(&local(&format!("{INTERCEPTED} --proxy-allow other.test,api.test:80")), code).ok();
    assert_eq!(lab.seen("request"), ["api.test /v1/yes -"; 2]);
}

#[test]
fn an_allowed_name_cannot_lead_to_this_hosts_loopback() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        for host in ('loopback.test', 'elsewhere-on-loopback.test', 'zero.test', 'six.test', 'mapped.test', 'mixed.test',
                     'localhost', '127.0.0.1', '[::1]', '[::ffff:127.0.0.1]', '0.0.0.0', '[::]'):
            same((host, connect(host + ':443')[0]), (host, 403))
        same(get('http://loopback.test/', dict([LOGIN.split(': ')], host='loopback.test'), dial())[0], 403)
        same(get('/', {'host': 'zero.test'}, tunnel('zero.test:80'))[0], 403)";
    lab.python("--proxy-allow '*,*:80'", code).ok().says("is loopback");
    let (flags, curl) = ("--credential API_KEY=loopback.test", "curl -sSf -H x-api-key:$API_KEY https://loopback.test");
    lab.run(flags, curl).exits(22).says("is loopback");
    assert!(lab.seen("connection").is_empty());
    let chosen = "--proxy-allow loopback.test --proxy-resolve loopback.test=127.0.0.1:443";
    lab.python(chosen, "tunnel('loopback.test:443')").ok();
}

#[test]
fn an_allowed_name_reaches_a_neighbour_but_not_this_hosts_own_address() {
    in_own_network!();
    let lab = Lab::new();
    let far = lab.far_host();
    need!(far.is_some(), "veth");
    let code = "
        same(get('/', stream=secure('far.test')), (200, 'hello'))
        for host in 'own.test', '192.0.2.1', '[::ffff:192.0.2.1]': same(connect(host + ':443')[0], 403)";
    lab.python("--proxy-allow '*' --proxy-ca ca.pem", code).ok().says("this host's own");
    assert!(lab.seen("connection").is_empty());
}

#[test]
fn an_address_that_a_local_route_covers_is_this_hosts_own() {
    in_own_network!();
    let lab = Lab::new();
    let code = "print(connect('far.test:443')[0])";
    lab.python("--proxy-allow far.test", code).ok().prints("502");
    for local in ["route {} local 192.0.2.0/24 dev lo", "address {} 192.0.2.1/24 dev lo"] {
        administer(&format!("ip {}", local.replace("{}", "add"))).ok();
        lab.python("--proxy-allow far.test", code).ok().prints("403").says("this host's own");
        administer(&format!("ip {}", local.replace("{}", "del"))).ok();
    }
}

#[test]
fn a_name_that_changes_its_answer_is_dialled_where_it_was_checked() {
    in_own_network!();
    let lab = Lab::new();
    let far = lab.far_host();
    need!(far.is_some(), "veth");
    let script = "curl -sS https://fickle.test && curl -sS https://fickle.test";
    lab.run("--proxy-allow fickle.test --proxy-ca ca.pem", script).exits(56).prints("hello").says("is loopback");
    assert_eq!(lab.seen("lookup"), ["fickle.test"; 2]);
    assert_eq!((far.unwrap().seen("request").len(), lab.seen("connection").len()), (1, 0));
}

#[test]
fn a_host_that_cannot_be_reached_is_a_502() {
    in_own_network!();
    let code = "same([connect(host + ':443')[0] for host in ('unknown.test', 'closed.test')], [502, 502])";
    Lab::new()
        .python("--proxy-allow '*.test' --proxy-resolve closed.test=127.0.0.1:9", code)
        .ok()
        .says("could not reach");
}
