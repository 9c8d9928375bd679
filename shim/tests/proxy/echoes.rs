//! A server that sends the real value back.

use super::{INTERCEPTED, Lab, VALUE, assert_hidden, local};

/// Runs `code`, and checks that the server did have the value to send.
#[track_caller]
fn against_an_echo(code: &str) {
    let lab = Lab::new();
    assert_hidden(lab.python(&local(INTERCEPTED), code).ok());
    assert!(lab.seen("request").iter().any(|request| request.ends_with(VALUE)));
}

#[test]
fn an_echo_in_the_status_line_a_header_or_the_body_is_the_placeholder() {
    in_own_network!();
    against_an_echo(
        r#"
        stream = secure()
        send(stream, '/v1/echo?key=' + KEY)
        response = receive(stream)
        same((response.reason, response.headers['x-echo']), ('OK', KEY))
        same(response.read().decode(), f'/v1/echo?key={KEY} {KEY}')
        same(get('/v1/json')[1], f'"{KEY}"')
        login = 'Basic ' + base64.b64encode(f'user:{KEY}'.encode()).decode()
        same(get('/v1/echo', {'x-api-key': None, 'authorization': login})[1], '/v1/echo ' + login)"#,
    );
}

#[test]
fn a_header_that_is_named_after_the_value_is_dropped() {
    in_own_network!();
    let lab = Lab::new().with_env("API_KEY", "SK-Real-0123456789abcdef");
    let ran = lab.run(&local(INTERCEPTED), "curl -sSi -H x-api-key:$API_KEY https://api.test/v1/name");
    assert_hidden(ran.ok());
    assert!(ran.stdout.contains("x-plain"));
}

#[test]
fn an_echo_is_found_across_chunks_and_reads() {
    in_own_network!();
    against_an_echo(
        "same(get('/v1/bytes')[1], KEY)
        same(get('/v1/long')[1], f'{KEY} ' * 20_000)",
    );
}

#[test]
fn compression_does_not_hide_an_echo() {
    in_own_network!();
    against_an_echo(
        "same(get('/v1/accepts', {'accept-encoding': 'br, zstd, gzip'})[1], 'identity')
        for coding in 'gzip', 'deflate': same(get('/v1/packed?' + coding), (200, KEY))
        for coding in 'br', 'gzip,gzip', 'grpc':
            stream = secure()
            send(stream, '/v1/packed?' + coding)
            same((coding, receive(stream).status), (coding, 502))",
    );
}

#[test]
fn an_echo_in_a_trailer_is_the_placeholder() {
    in_own_network!();
    against_an_echo(
        r"
        stream = secure()
        send(stream, '/v1/trailer', {'te': 'trailers', 'connection': 'close'})
        same(read_all(stream).decode().partition('hello\r\n')[2], f'0\r\nx-echo: {KEY}\r\n\r\n')",
    );
}

#[test]
fn a_websocket_works_both_ways_and_its_echo_is_the_placeholder() {
    in_own_network!();
    against_an_echo(
        r"
        stream = secure()
        send(stream, '/v1/socket', {'connection': 'upgrade', 'upgrade': 'websocket', 'sec-websocket-version': 13,
                                    'sec-websocket-key': 'dGhlIHNhbXBsZSBub25jZQ=='})
        assert 's3pPLMBiTxaQ9kYGzzhZRbK+xOo=' in read_head(stream)
        frames = stream.makefile('rb')
        def message():
            first, length = frames.read(2)
            return frames.read(length) + (b'' if first & 0x80 else message())
        same(message().decode(), KEY)
        for text in b'one', b'ends as the value starts: sk-':
            stream.sendall(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
            same(message(), text)",
    );
}
