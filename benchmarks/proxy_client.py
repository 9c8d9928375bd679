"""A shell that waits inside a sandbox and runs curl on request, so that no measurement includes a launch."""

import re
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness import background
from web_server import HOST, KEY

SHELL = 'while read -r line; do eval "$line" < /dev/null; echo "@done $?"; done'
CURL = (
    'curl -sS --http1.1 --no-sessionid --max-time 120 -H "x-api-key: $API_KEY" $CURL_FLAGS'
    " -w '%{stderr}%{http_code} %{size_download} %{num_connects} %{time_total}\\n'"
)


@dataclass(frozen=True)
class Transfer:
    connections: int
    milliseconds: float


class Client:
    def __init__(self, stack: ExitStack, name: str, wrapper: list[str], authority: Path, intercepts: bool) -> None:
        self.name = name
        stem = re.sub(r"\W+", "-", name)
        # In the project, which every sandbox may read and write.
        self.trusted, self.results = Path(f"{stem}.pem"), Path(f"{stem}.results")
        self.log = Path(f"../{stem}.log")
        self.process = background(stack, [*wrapper, "sh", "-c", SHELL], self.log, piped=True)
        if intercepts:
            self.trust_the_proxy()
            if KEY in self.run('echo "$API_KEY"'):
                sys.exit(f"{name}: the client has the real key, so nothing would be substituted")
        else:
            self.trusted.write_text(authority.read_text())

    def trust_the_proxy(self) -> None:
        """Picks its certificate from the bundle. curl would parse all the system's roots for each connection."""
        bundle = self.run('cat "$SSL_CERT_FILE"')
        certificates = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", bundle)
        for certificate in certificates[:2] + certificates[-2:]:
            self.trusted.write_text(certificate + "\n")
            if self.run(f"{self.curl('small')} && echo trusted || :"):
                return
        sys.exit(f"{self.name}: no request gets through\n{self.results.read_text()}{self.log.read_text()}")

    def run(self, line: str) -> str:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"{line}\n".encode())
        output = b""
        while not (answer := self.process.stdout.readline()).startswith(b"@done") and answer:
            output += answer
        if answer != b"@done 0\n":
            results = self.results.read_text()[-500:] if self.results.exists() else ""
            sys.exit(f"{self.name}: `{line}` failed\n{results}{self.log.read_text()[-2000:]}")
        return output.decode()

    def curl(self, path: str, flags: str = "") -> str:
        trust = f"--cacert {self.trusted} --capath /nonexistent"
        return f"{CURL} {trust} {flags} 'https://{HOST}/{path}' > /dev/null 2> {self.results}"

    def fetch(self, name: str, size: int, count: int = 1, flags: str = "") -> list[Transfer]:
        """The server answers 200 only to the real key."""
        self.run(self.curl(f"{name}?[1-{count}]", flags))
        rows = [line.split() for line in self.results.read_text().splitlines()]
        if [row[:2] for row in rows] != [["200", str(size)]] * count:
            sys.exit(f"{self.name}: wrong answers for /{name}, such as {rows[-1:]}")
        return [Transfer(int(connections), float(seconds) * 1000) for _, _, connections, seconds in rows]
