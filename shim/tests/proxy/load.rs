//! Clients that are too big, too slow, too many or not HTTP, beside one that behaves.

use super::{INTERCEPTED, Lab, local, with_client};
use crate::support::Ran;

#[test]
fn an_oversized_or_malformed_request_is_refused_and_others_go_on() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        bystander = secure()
        def status(stream, request):
            fails(lambda: stream.sendall(request.encode('latin-1')))
            return int(read_head(stream).split()[1])
        for opened in dial, secure:
            same(status(opened(), 'GET /v1 HTTP/1.1\r\nx: ' + 'a' * (1 << 20)), 431)
            same(status(opened(), 'GET /v1 HTTP/1.1\r\n' + 'x: y\r\n' * 1000 + '\r\n'), 431)
            same(status(opened(), '\xff\0 nonsense\r\n\r\n'), 400)
            same(status(opened(), 'POST /v1 HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\n'), 400)
        same(status(dial(), f'GET /v1 HTTP/1.1\r\n{LOGIN}\r\n\r\n'), 400)
        same(status(secure(), 'CONNECT other.test:443 HTTP/1.1\r\n\r\n'), 403)
        for host in 'api.test', 'other.test':
            stream = tunnel(host + ':443')
            stream.sendall(b'\x16\3\1\0\4\xff\0\0\0')
            fails(lambda: read_all(stream))
        same(get('/v1/yes', {'x-api-key': None}, bystander), (200, 'hello'))";
    lab.python(&local(INTERCEPTED), code).ok().says("greeting cannot be read").says("speaks only TLS");
    assert_eq!(lab.seen("request"), ["api.test /v1/yes -"]);
}

#[test]
fn slow_clients_hold_up_nobody() {
    in_own_network!();
    let code = r"
        stalled = []
        for _ in range(10):
            for stream, start in ((dial(), b'CONNECT api'), (secure(), b'GET /v1 HT'),
                                  (tunnel('api.test:443'), b'\x16\3'), (tunnel('other.test:443'), b'\x16\3')):
                stream.sendall(start)
                stalled.append(stream)
        unread = secure()
        for _ in range(20): send(unread, '/v1/long')
        for host in 'api.test', 'other.test': same(get('/v1', {'host': host}, secure(host)), (200, 'hello'))";
    Lab::new().python(&local(INTERCEPTED), code).ok();
}

#[test]
fn a_flood_is_refused_while_open_connections_go_on_and_afterwards_there_is_room() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        intercepted, tunnelled, flood = secure(), tunnel('api.test:7000'), []
        while (last := connect('api.test:7001'))[0] == 200: flood.append(last[1])
        same(last[0], 503)
        assert b'connections' in last[1].recv(200) and len(flood) > 50
        same(get('/v1', stream=intercepted), (200, 'hello'))
        tunnelled.sendall(b'still')
        tunnelled.shutdown(socket.SHUT_WR)
        same(read_all(tunnelled), b'greeting\nstill')
        for stream in flood: stream.close()
        while any(status != 200 for status, _ in [connect('api.test:443') for _ in range(10)]): pass";
    let flags = local(&format!("{INTERCEPTED} --proxy-allow api.test:7000,api.test:7001"));
    let flags = format!("{flags} --proxy-resolve api.test:7001=127.0.0.1:7001");
    with_few_descriptors(&lab, &flags, code).ok();
}

#[test]
fn the_streams_of_one_http2_connection_count_towards_the_limit() {
    in_own_network!();
    let code = r"
        import subprocess
        bystander = secure()
        curl = ['curl', '-sZ', '--no-progress-meter', '--parallel-max', '150', '-w', '%{stderr}%{http_version} %{http_code}\n']
        flood = subprocess.Popen([*curl, 'https://api.test/stall?[1-150]'], stderr=subprocess.PIPE)
        assert b'2 503\n' in flood.stderr  # An older curl may first fail a second connection.
        same(get('/v1', stream=bystander), (200, 'hello'))
        flood.kill()";
    with_few_descriptors(&Lab::new(), &local(INTERCEPTED), code).ok();
}

/// As some hosts give, and so with a limit on connections that is soon reached.
fn with_few_descriptors(lab: &Lab, flags: &str, code: &str) -> Ran {
    let script = format!(r#"ulimit -n 400; exec porta run $MODE --timeout 120 {flags} -- python3 -c "$0""#);
    Ran::of(lab.shell(&script).arg(with_client(code)))
}
