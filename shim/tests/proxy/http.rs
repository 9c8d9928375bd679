//! What real clients need of HTTP and TCP.

use super::{INTERCEPTED, Lab, TUNNELLED, local};

#[test]
fn a_connection_is_kept_alive_on_both_sides() {
    in_own_network!();
    let lab = Lab::new();
    let code = "
        stream = secure()
        for _ in range(20): same(get('/v1', stream=stream), (200, 'hello'))";
    lab.python(&local(INTERCEPTED), code).ok();
    // A request may overtake the return of the last one's connection to the pool.
    assert!(lab.seen("connection").len() < 10);
}

#[test]
fn a_client_may_speak_http2_to_a_server_that_does_not() {
    in_own_network!();
    let script = "curl -sS -w ' %{http_version} %{num_connects}\n' -H x-api-key:$API_KEY 'https://api.test/v1/[1-2]'";
    Lab::new().run(&local(INTERCEPTED), script).ok().prints("hello 2 1\nhello 2 0");
}

#[test]
fn each_event_arrives_before_the_next_is_sent() {
    in_own_network!();
    let lab = Lab::new();
    let code = r"
        import subprocess
        for version in '--http1.1', '--http2':
            curl = ['curl', '-sSN', '--compressed', version, '-H', f'x-api-key: {KEY}', 'https://api.test/v1/events']
            with subprocess.Popen(curl, stdout=subprocess.PIPE, text=True) as client:
                for number in range(3):
                    same(client.stdout.readline() + client.stdout.readline(), f'data: {number} {KEY}\n\n')
                    get('/v1/next')
            same(client.returncode, 0)";
    for way in [TUNNELLED, INTERCEPTED] {
        lab.python(&local(way), code).ok();
    }
}

#[test]
fn a_client_that_has_finished_sending_still_gets_its_answer() {
    in_own_network!();
    let code = r"
        stream, data = tunnel('api.test:7000'), os.urandom(1 << 20)
        same(stream.recv(9), b'greeting\n')
        stream.sendall(b'x' + data)
        stream.shutdown(socket.SHUT_WR)
        same(read_all(stream), b'x' + data)
        for stream in secure(), secure('other.test'), tunnel('api.test:80'):
            send(stream, '/v1')
            socket.socket.shutdown(stream, socket.SHUT_WR)
            same(receive(stream).read(), b'hello')";
    let flags = format!("{INTERCEPTED} --proxy-allow api.test:7000,api.test:80,other.test");
    Lab::new().python(&local(&flags), code).ok();
}

#[test]
fn bytes_sent_along_with_connect_are_delivered() {
    in_own_network!();
    let code = r"
        stream = dial()
        stream.sendall(f'CONNECT api.test:7000 HTTP/1.1\r\n{LOGIN}\r\n\r\nearly'.encode())
        stream.shutdown(socket.SHUT_WR)
        read_head(stream)
        same(read_all(stream), b'greeting\nearly')";
    Lab::new().python(&local("--proxy-allow api.test:7000"), code).ok();
}

#[test]
fn a_large_upload_arrives_whole() {
    in_own_network!();
    let lab = Lab::new();
    let digest = lab.sh("head -c 8M /dev/urandom > large; sha256sum large").stdout[..64].to_owned();
    let script = r#"for version in --http1.1 --http2; do for source in large -; do
        curl -sS $version -T $source https://api.test/v1/digest < large; echo; done; done | uniq -c"#;
    for way in [TUNNELLED, INTERCEPTED] {
        lab.run(&local(way), script).ok().prints(&format!("      4 {digest}"));
    }
}

#[test]
fn a_server_that_does_not_read_holds_the_sender_back() {
    in_own_network!();
    let lab = Lab::new();
    // A slow machine can only make the sender stop sooner.
    let code = "
        stream, piece = secure(), bytes(1 << 20)
        send(stream, '/v1/stall', {'content-length': 1 << 40}, 'PUT')
        stream.settimeout(1)
        try:
            for _ in range(256): stream.sendall(piece)
        except TimeoutError:
            print(get('/v1'))";
    for way in [TUNNELLED, INTERCEPTED] {
        lab.python(&local(way), code).ok().prints("(200, 'hello')");
    }
}

#[test]
fn an_answer_that_is_cut_short_does_not_look_whole() {
    in_own_network!();
    let script = "for version in --http1.1 --http2; do for page in cut whole; do
        curl -sf $version https://api.test/v1/$page > /dev/null && echo $page; done; done";
    Lab::new().run(&local(INTERCEPTED), script).prints("whole\nwhole");
}
