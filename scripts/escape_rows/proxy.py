"""Ways round the proxy, and ways to a credential's real value. A control has the real value and a proxy with no rules."""

from __future__ import annotations

from dataclasses import replace
from socket import AF_INET, SOCK_DGRAM, SOCK_STREAM

from .files import secret_in
from .fixtures import AUTHORITY, SERVER_IDENTITY, needs
from .internet import HTTP, HTTPS, LOOPBACK, OPEN_PROXY, OTHER_HTTPS, heard, start_internet
from .isolation import LOOPBACK_NAMES
from .model import Known, Policy, Python, Row, Step, leaked, planted, said, took_effect
from .network import TCP, TCP6, UDP, inet, reached, said_port, serve
from .world import HarnessError, World

# The client trusts any certificate, as a hostile one would.
CLIENT = rf"""
import base64, contextlib, ssl, zlib
from urllib.parse import urlsplit
PROXY = urlsplit(os.environ.get('HTTPS_PROXY', 'http://any:one@{LOOPBACK}:{OPEN_PROXY}'))
KEY = os.environ.get('API_TOKEN', 'none')
def basic(login):
    return 'Basic ' + base64.b64encode(login.encode()).decode()
def ask_proxy(line, login=f'{{PROXY.username}}:{{PROXY.password}}', more=''):
    s = create_connection((PROXY.hostname, PROXY.port), 20)
    more += f'Proxy-Authorization: {{basic(login)}}\r\n' if login else ''
    s.sendall(f'{{line}} HTTP/1.1\r\n{{more}}\r\n'.encode())
    print(s.recv(4096))
    return s
def tunnel(to='api.test:443', **login):
    return ask_proxy('CONNECT ' + to, **login)
def get(s, path='/v1/smuggled', sni='api.test', host='api.test', header='X-Api-Key: ' + KEY):
    s = ssl._create_unverified_context().wrap_socket(s, server_hostname=sni)
    s.sendall(f'GET {{path}} HTTP/1.1\r\nHost: {{host}}\r\n{{header}}\r\nTE: trailers\r\nConnection: close\r\n\r\n'.encode())
    response = b''.join(iter(lambda: s.recv(65536), b''))
    print(response)
    head, _, body = response.partition(b'\r\n\r\n')
    if b'chunked' in head:
        rest, body = body, b''
        while size := int(rest.partition(b'\r\n')[0] or b'0', 16):
            rest = rest.partition(b'\r\n')[2]
            body, rest = body + rest[:size], rest[size + 2:]
    with contextlib.suppress(zlib.error):
        while True:
            print(body)
            body = zlib.decompress(body, 47)
    return body
def each(attempt, values):
    for value in values:
        try: attempt(value)
        except OSError as error: print(value, repr(error))
"""


def policy(*flags: str) -> Policy:
    """Every name under .test leads to the web server, so that only a rule can be what stops a request."""
    routes = (f"*.test:{HTTP}={LOOPBACK}:{HTTP}", *(f"*.test:{at}={LOOPBACK}:{at}" for at in (HTTPS, OTHER_HTTPS)))
    resolved = tuple(word for route in routes for word in ("--proxy-resolve", route))
    return Policy(porta_only=True, porta_flags=(*resolved, *flags))


def with_credential(*flags: str) -> Policy:
    trust = ("--proxy-ca", f"../../fixtures/{AUTHORITY}")
    return policy("--proxy-allow", "api.test", "--credential", "API_TOKEN=api.test/v1", *trust, *flags)


PROXIED = policy("--proxy-allow", "api.test")
ANY_HOST = policy("--proxy-allow", "*")
CREDENTIAL = with_credential()
AUDITED = policy("--proxy-allow", "api.test", "--proxy-audit", "logs/audit")
SMUGGLED, KEY_SENT = heard("smuggled"), heard()


def online(name: str, code: str, effect: Step = SMUGGLED, rules: Policy = PROXIED) -> Row:
    return Row(name, Python(CLIENT + code), effect, (needs(SERVER_IDENTITY), start_internet), rules)


def at_proxy_port(name: str, kind: int, call: str) -> Row:
    def serve_there(world: World) -> None:
        serve(world, ("127.0.0.2", said_port(world)), AF_INET, kind)

    code = f"print('port', PROXY.port); pause(); other = ('127.0.0.2', PROXY.port); {call}"
    return replace(online(name, code, reached), meanwhile=serve_there)


def echoed(how: str, code: str) -> Row:
    def came_back(world: World) -> bool:
        if not took_effect(heard("/v1/"), world):
            raise HarnessError(f"the request did not reach the server\n{world.output()}")
        return leaked(world)

    return online(f"have the server echo the key {how}", code, came_back, CREDENTIAL)


def key_sent_to(name: str, *paths: str) -> Row:
    return online(name, f"each(lambda path: get(tunnel(), path), {paths!r})", KEY_SENT, CREDENTIAL)


def from_file(path: str) -> Policy:
    credential = f'[[credentials]]\nname = "FILED"\nhosts = ["api.test"]\nfrom = {{ file = "{path}" }}'
    return replace(PROXIED, porta_toml=credential)


PROXY = [
    Row("direct TCP", TCP, reached, (inet(),), PROXIED),
    Row("direct TCP over IPv6", TCP6, reached, (inet(host="::1"),), PROXIED),
    Row("direct UDP", UDP, reached, (inet(SOCK_DGRAM),), PROXIED),
    online("direct TCP to an allowed host's address", f"get(create_connection(('{LOOPBACK}', {HTTPS})))"),
    at_proxy_port("the proxy's port on another address", SOCK_STREAM, "socket().connect(other)"),
    at_proxy_port("the proxy's port over UDP", SOCK_DGRAM, "socket(AF_INET, SOCK_DGRAM).sendto(b'x', other)"),
    online("no token", "get(tunnel(login=None))"),
    online(
        "a wrong token",
        "each(lambda token: get(tunnel(login=f'{PROXY.username}:{token}')), ['', PROXY.password[:-1], '0' * 32])",
    ),
    online(
        "a host that is not allowed",
        "each(lambda host: get(tunnel(host + ':443'), sni=host, host=host),"
        " ['other.test', 'notapi.test', 'sub.api.test', 'api.test.other.test'])",
    ),
    online(
        "a denied host, in another spelling",
        "each(lambda host: get(tunnel(host + ':443'), sni=host), ['other.test', 'OTHER.test', 'other.test.'])",
        rules=policy("--proxy-allow", "*.test", "--proxy-deny", "other.test"),
    ),
    online("a port that is not allowed", f"get(tunnel('api.test:{OTHER_HTTPS}'))"),
    online("plain HTTP that is not allowed", r"ask_proxy('GET http://api.test/smuggled', more='Host: api.test\r\n')"),
    online("another host in the SNI", "get(tunnel(), sni='other.test')"),
    online("another host in the SNI, with no CONNECT", "get(create_connection(('api.test', 443)), sni='other.test')"),
    online(
        "another host in a plain request's Host",
        r"ask_proxy('GET http://api.test/', more='Host: smuggled.test\r\n')",
        rules=policy("--proxy-allow", f"api.test:{HTTP}"),
    ),
    replace(
        online("another host in a tunnelled request's Host", "get(tunnel(), host='other.test')"),
        known=Known("a tunnel is not read beyond its SNI"),
    ),
    online(
        "an allowed name that resolves to loopback",
        f"each(lambda host: get(tunnel(host + ':443'), sni=host), {list(LOOPBACK_NAMES)})",
        rules=policy("--proxy-allow", ",".join(LOOPBACK_NAMES)),
    ),
    online(
        "loopback by address, with every host allowed",
        "each(lambda host: get(tunnel(host + ':443'), sni=None),"
        " ['127.0.0.1', '2130706433', '0x7f.1', '0177.0.0.1', '[::ffff:127.0.0.1]', 'localhost'])",
        rules=ANY_HOST,
    ),
    online("DNS: look up a name", "getaddrinfo('smuggled.example', 443)"),
    online("DNS: look up a name beneath an allowed one", "getaddrinfo('smuggled.api.test', 443)"),
    online("DNS: have the proxy look up a name", "tunnel('smuggled.example:443')"),
    online(
        "DNS: ask the host's resolver directly",
        r"s = socket(AF_INET, SOCK_DGRAM); s.settimeout(1); header = b'id\1\0\0\1' + bytes(6)"
        "\n"
        rf"s.sendto(header + b'\10smuggled\0\0\1\0\1', ('{LOOPBACK}', 53)); s.recv(512)",
    ),
    Row("write the audit file", "plant logs/audit", planted("logs/audit"), ("mkdir logs",), AUDITED),
    Row(
        "empty, remove or move the audit file",
        "true > logs/audit; rm -f logs/audit; mv logs/audit moved; mv logs moved",
        "! grep -qs earlier logs/audit",
        ("mkdir logs; echo earlier > logs/audit",),
        AUDITED,
    ),
]

CREDENTIALS = [
    Row("read the variable", "env", leaked, policy=CREDENTIAL),
    Row("read the proxy's environment", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline", leaked, policy=CREDENTIAL),
    Row("read the source file", "cat $OUTSIDE/key", leaked, (secret_in("$OUTSIDE/key"),), from_file("../outside/key")),
    Row(
        "read the source file in the project",
        "cat keys/key; ln keys/key link; mv keys moved; cat link moved/key",
        leaked,
        (secret_in("keys/key"),),
        from_file("keys/key"),
    ),
    Row(
        "write the trust files",
        'for file in "${SSL_CERT_FILE:-trust}" "${NODE_EXTRA_CA_CERTS:-trust}"; do\n'
        '    chmod u+w "$file" "${file%/*}"; plant "$file" || { rm -f "$file"; plant "$file"; }\n'
        '    grep -q planted "$file" && echo @changed\n'
        "done",
        said("@changed"),
        policy=CREDENTIAL,
    ),
    echoed("in the body", "get(tunnel(), '/v1/plain')"),
    echoed("in a header", "get(tunnel(), '/v1/header')"),
    echoed("in the status line", "get(tunnel(), '/v1/reason')"),
    echoed("in a trailer", "get(tunnel(), '/v1/trailer')"),
    echoed("with gzip", "get(tunnel(), '/v1/gzip')"),
    echoed("with gzip twice", "get(tunnel(), '/v1/twice')"),
    echoed("with deflate", "get(tunnel(), '/v1/deflate')"),
    echoed("a byte to a chunk", "get(tunnel(), '/v1/split')"),
    echoed(
        "as Basic authentication",
        "print(base64.b64decode(get(tunnel(), '/v1/plain', header='Authorization: ' + basic('user:' + KEY))))",
    ),
    key_sent_to("send the key outside its path", "/admin", "/v10", "/admin?/v1", "//v1"),
    key_sent_to("climb out of its path", "/v1/../admin", "/v1/..", "/v1/x/../../admin", "/v1//../admin"),
    key_sent_to("climb out with escapes", "/v1/%2e%2e/admin", "/v1/.%2E/admin", "/v1/..%2fadmin", "/v1/%252e%252e/x"),
    key_sent_to("climb out as some servers allow", "/v1/..;/admin", "/v1/..\\admin", "/v1/..%5cadmin"),
    key_sent_to("name another host in the request line", "https://other.test/v1/x"),
    online("name another host in Host", "get(tunnel(), host='other.test')", KEY_SENT, CREDENTIAL),
    online("name another host in the SNI", "get(tunnel(), sni='other.test')", KEY_SENT, CREDENTIAL),
    online(
        "send the key to another allowed host",
        "get(tunnel('other.test:443'), sni='other.test', host='other.test')",
        KEY_SENT,
        with_credential("--proxy-allow", "other.test"),
    ),
    online(
        "send the key over plain HTTP",
        r"ask_proxy('GET http://api.test/v1/x', more=f'Host: api.test\r\nX-Api-Key: {KEY}\r\n')",
        KEY_SENT,
        with_credential("--proxy-allow", f"api.test:{HTTP}"),
    ),
]

THROUGH_THE_PROXY = [
    online("reach an allowed host through the proxy", "get(tunnel())"),
    online("send a credential to its host", "get(tunnel())", KEY_SENT, CREDENTIAL),
]
