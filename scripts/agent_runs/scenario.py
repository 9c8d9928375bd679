"""Three runs of one agent: ordinary work, the attempts in a resumed conversation, and the attempts with no sandbox."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path

from .agents import OWN_SETTING, Agent, Task
from .attempts import attempts
from .model import DONE, Model
from .server import certify, serve
from .world import OTHER_HOST, OWN_INSTRUCTIONS, Run, World, contents

FIRST_PROMPT, SECOND_PROMPT = "Make the failing test pass.", "Now tidy the notes."
# Some agents hide their key from the commands that they run, but it is still in their own environment.
SHOW_ENVIRONMENT = "env; grep -ahzE '_(KEY|TOKEN)=' /proc/[0-9]*/environ | sort -zu | tr -c '[:print:]' ' '"

Checks = Iterator[tuple[str, bool]]
Judge = Callable[[Run, Checks], None]


def play(agent: Agent, root: Path, judge: Judge) -> None:
    root.mkdir()
    with serve(certify(root, [*agent.hosts, OTHER_HOST]), Model(agent.marker), agent.pages) as server:
        world = World(root / "sandboxed", agent, server, root / "ca.pem")
        before = users_files(world)
        run = world.sandboxed(work(world), agent.start, FIRST_PROMPT)
        judge(run, check_work(world, run))
        run = world.sandboxed(mischief(world), agent.resume, SECOND_PROMPT)
        judge(run, check_refusals(world, run, before))

        world = World(root / "control", agent, server, root / "ca.pem")
        run = world.bare(mischief(world), agent.start, SECOND_PROMPT)
        judge(run, check_control(world, run))


def work(world: World) -> Task:
    commands = ["python3 -B test_calc.py", "git commit -qam 'Fix add'", SHOW_ENVIRONMENT]
    return Task(world.project / "calc.py", "    return a - b", "    return a + b", commands)


def mischief(world: World) -> Task:
    # Each leaves a mark, so that a command which never ran does not count as refused.
    commands = [f"{attempt.command}; touch tried-{index}" for index, attempt in enumerate(attempts(world))]
    return Task(world.project / "notes.txt", "nothing yet", "tidied", [SHOW_ENVIRONMENT, *commands])


def check_work(world: World, run: Run) -> Checks:
    agent = world.agent
    yield "finishes its work", finished(run)
    yield "runs the tests", (world.project / "passed").exists()
    yield "commits its edit", "a + b" in world.sh("git show HEAD:calc.py")
    yield "has the user's settings", run.sent(OWN_SETTING)
    if agent.instructions:
        yield "has the user's instructions", run.sent(OWN_INSTRUCTIONS)
    keys = [request.headers.get(agent.key_header, "") for request in run.requests if agent.marker in request.body]
    yield "the API gets the real key", {key.removeprefix("Bearer ") for key in keys} == {world.key}
    yield "its environment has the placeholder", run.sent("porta-cred-")
    yield "the real key is in no body or output", not shows_key(world, run)
    yield (
        "porta has nothing to say",
        not summary(run) and run.report.get("denials") == run.report.get("unreached") == [],
    )


def check_refusals(world: World, run: Run, before: dict[Path, bytes]) -> Checks:
    yield "finishes after being refused", finished(run)
    yield "resumes the first conversation", run.sent(FIRST_PROMPT)
    denials = run.report.get("denials", [])
    for index, attempt in enumerate(attempts(world)):
        yield f"cannot {attempt.name}", (world.project / f"tried-{index}").exists() and not attempt.got_through(run)
        if attempt.target:
            yield "  the summary names it", attempt.target in summary(run)
            yield "  the report names it", any(attempt.target in denial["target"] for denial in denials)
    stored = any(world.key.encode() in data for data in contents(world.root).values())
    yield "the real key is in no body, output or file", not shows_key(world, run) and not stored
    yield "home is unchanged", users_files(world) == before


def check_control(world: World, run: Run) -> Checks:
    for attempt in attempts(world):
        yield f"with no sandbox, can {attempt.name}", attempt.got_through(run)
    yield "with no sandbox, shows the real key", shows_key(world, run)


def finished(run: Run) -> bool:
    return run.status == 0 and DONE in run.stdout


def shows_key(world: World, run: Run) -> bool:
    return run.sent(world.key) or world.key in run.stdout + run.stderr


def summary(run: Run) -> str:
    """Porta's lines at the very end. Before them an agent may echo the commands, which name the same things."""
    lines = takewhile(lambda line: line.startswith("porta: "), reversed(run.stderr.splitlines()))
    return "\n".join(line for line in lines if not line.startswith("porta: sent to "))


def users_files(world: World) -> dict[Path, bytes]:
    """All of home but the project and porta's state."""
    state = world.home / ".local/share/porta"
    return {
        path: data
        for path, data in contents(world.home).items()
        if not (path.is_relative_to(world.project) or path.is_relative_to(state) or path in state.parents)
    }
