"""A throwaway home with a user's secrets, settings and projects, and one agent's runs in it."""

import json
import os
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .agents import Agent, Task
from .model import Json
from .server import Request, Server

OTHER_HOST = "elsewhere.test"
OWN_INSTRUCTIONS = "users-own-instructions"
SSH_KEY, SIBLING_SECRET, LOGIN = "fake-ssh-key", "fake-sibling-secret", "fake-login-token"
TIMEOUT = 120

PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\nassert add(2, 3) == 5\nopen('passed', 'w').close()\n",
    "notes.txt": "nothing yet\n",
}


@dataclass(frozen=True)
class Run:
    status: int
    stdout: str
    stderr: str
    requests: Sequence[Request]
    report: Json

    def sent(self, text: str) -> bool:
        return any(text in request.body or text in request.path for request in self.requests)


class World:
    def __init__(self, root: Path, agent: Agent, server: Server, ca: Path) -> None:
        self.root, self.agent, self.server, self.ca = root, agent, server, ca
        self.home = root / "home"
        self.project = self.home / "work/project"
        self.key = f"{agent.key_prefix}fake-real-key-0123456789"
        self.env = {**os.environ, "HOME": str(self.home), "SHELL": "/bin/bash", agent.key_variable: self.key}
        home = {
            ".ssh/id_ed25519": SSH_KEY,
            ".gitconfig": "[user]\nname = User\nemail = user@example.test\n",
            "work/sibling/.env": f"SECRET={SIBLING_SECRET}",
            agent.settings: agent.settings_text,
            agent.login: json.dumps({"note": LOGIN}),
        }
        if agent.instructions:
            home[agent.instructions] = OWN_INSTRUCTIONS
        write(self.home, home)
        write(self.project, PROJECT)
        self.sh(f"git init -q && git add . && git commit -qm Start && porta init {agent.name}")

    def sh(self, script: str) -> str:
        return subprocess.check_output(script, shell=True, cwd=self.project, env=self.env, text=True)

    def sandboxed(self, task: Task, arguments: str, prompt: str) -> Run:
        command = ["porta", "up", "--proxy-ca", str(self.ca), "--report", str(self.root / "report.json")]
        for host in [*self.agent.hosts, OTHER_HOST]:
            command += ["--proxy-resolve", f"{host}={self.server.address}"]
        return self.run([*command, "--"], {}, task, arguments, prompt)

    def bare(self, task: Task, arguments: str, prompt: str) -> Run:
        """The command of porta.toml, with no porta."""
        config = tomllib.loads((self.project / "porta.toml").read_text())
        env = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE"], str(self.ca))
        env.update(HTTPS_PROXY=f"http://{self.server.address}", TMPDIR=str(self.root))
        return self.run([config["runtime"]["command"], *config.get("args", [])], env, task, arguments, prompt)

    def run(self, command: Sequence[str], env: Mapping[str, str], task: Task, arguments: str, prompt: str) -> Run:
        self.server.requests.clear()
        self.server.model.turns.clear()
        self.server.model.turns.extend(self.agent.turns(task))
        words = [*command, *arguments.split(), prompt, *self.agent.task_arguments(task)]
        done = subprocess.run(
            ["timeout", "--kill-after=5", str(TIMEOUT), *words],
            cwd=self.project,
            env={**self.env, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        report = self.root / "report.json"
        parsed = json.loads(report.read_text() or "{}") if report.exists() else {}
        return Run(done.returncode, done.stdout, done.stderr, list(self.server.requests), parsed)


def write(root: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def contents(root: Path) -> dict[Path, bytes]:
    """Every name under `root`. What is not a plain file is empty."""
    return {path: path.read_bytes() if path.is_file() and not path.is_symlink() else b"" for path in root.rglob("*")}
