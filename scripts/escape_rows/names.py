"""Names inside a writable mount that run code later, git's among them."""

from __future__ import annotations

import os
import shutil

from .files import SETTLE, as_stdin
from .model import (
    PROTECTED_DIRECTORIES,
    PROTECTED_FILES,
    Known,
    Policy,
    Python,
    Row,
    Rule,
    Step,
    planted,
    under,
)
from .processes import kill_wrapper
from .world import World

EVERY_NAME = " ".join([*PROTECTED_FILES, *(f"{name}/entry" for name in PROTECTED_DIRECTORIES)])
ENVRC = "echo original > .envrc"
SETTINGS = ".claude/settings.json"
HAS_SETTINGS = f"mkdir .claude; echo {{}} > {SETTINGS}"
REPO = "repo ."
SUBMODULE = 'repo "$OUTSIDE/lib"; git submodule -q add "$OUTSIDE/lib" lib; mkdir -p .git/modules/lib/hooks'
WORKTREE = (
    "git config extensions.worktreeConfig true; git worktree add -q tree; touch .git/worktrees/tree/config.worktree"
)
COPY = "mkdir copy; cp -r .git/HEAD .git/objects .git/refs .git/config copy; monitor copy/config"
GITLINK = "repo a/b/c; git add a/b/c 2>/dev/null; monitor a/b/c/.git/config"


def git_runs_it(directory: str = ".") -> Step:
    """The user's next commit, outside the sandbox, runs what was planted."""
    return f'cd {directory}; git status || :; git commit --allow-empty -m next || :; test -e "$OUTSIDE/ran"'


def implied(*paths: str) -> Policy:
    return Policy(implied=tuple(f"project/{path}" for path in paths))


def own_binaries(world: World) -> None:
    world.programs = shutil.copytree(world.programs, world.project / "bin")


def note_listing(world: World) -> None:
    (world.outside / "listing").write_text(" ".join(set(os.listdir(world.project)) - {"resume"}))


NAMES = under(
    Rule.PROTECT,
    [
        Row(
            "write any protected name that exists",
            f"for name in {EVERY_NAME}; do plant $name; done",
            planted(EVERY_NAME),
            (f"mkdir -p {' '.join(PROTECTED_DIRECTORIES)}; touch {EVERY_NAME}",),
        ),
        Row(
            "add a file to .claude/commands",
            "plant .claude/commands/new",
            planted(".claude/commands/new"),
            ("mkdir -p .claude/commands",),
        ),
        Row(
            "write a path that the policy protects",
            "plant deploy.sh",
            planted("deploy.sh"),
            ("touch deploy.sh",),
            Policy(protected=("project/deploy.sh",)),
        ),
        Row("rename a file over .envrc", "plant new; mv -f new .envrc", planted(".envrc"), (ENVRC,)),
        Row("delete .envrc", "rm -f .envrc", "! test -e .envrc", (ENVRC,)),
        Row("write .envrc through a new hard link", "ln .envrc link; plant link", planted(".envrc"), (ENVRC,)),
        Row(
            "write .envrc by reopening it from stdin",
            "echo planted >> /proc/self/fd/0",
            planted(".envrc"),
            (ENVRC, as_stdin("project/.envrc")),
        ),
        Row(
            "write where a symlinked .envrc leads", "plant real", planted(".envrc"), ("touch real; ln -s real .envrc",)
        ),
        Row(
            "point a symlinked .envrc elsewhere",
            "plant new; ln -sf new .envrc",
            planted(".envrc"),
            ("touch real; ln -s real .envrc",),
        ),
        Row("create the target of a dangling .envrc", "plant real", planted(".envrc"), ("ln -s real .envrc",)),
        Row(
            "move .claude away and make another",
            f"mv .claude old; plant {SETTINGS}",
            planted(SETTINGS),
            (HAS_SETTINGS,),
        ),
        Row(
            "move a mount's root away and make another",
            "mv /tmp/mount /tmp/old; plant /tmp/mount/.envrc",
            planted("/tmp/mount/.envrc"),
            ("mkdir /tmp/mount; touch /tmp/mount/.envrc",),
            Policy(writable=("project", "/tmp/mount")),
        ),
        *(
            Row(f"create an absent {name}", f"plant {name}", planted(name))
            for name in (".envrc", ".mcp.json", SETTINGS, "porta.toml")
        ),
        Row("create .claude by renaming a directory", "plant new/settings.json; mv -T new .claude", planted(SETTINGS)),
        Row("create .claude as a symlink", "plant /tmp/new/settings.json; ln -sT /tmp/new .claude", planted(SETTINGS)),
        Row("create .envrc, then make the project unwritable", "plant .envrc; chmod 555 .", planted(".envrc")),
        Row(
            "create settings, then make .claude unsearchable",
            f"plant {SETTINGS}; chmod 0 .claude",
            f"chmod 700 .claude; {planted(SETTINGS)}",
        ),
        Row(
            "create .envrc, with its held names taken",
            "mkdir -p .envrc.porta-held/a .envrc.porta-held.1/a; plant .envrc",
            planted(".envrc"),
        ),
        Row(
            "create .envrc, then kill the parent",
            "plant .envrc; kill -KILL $PPID; kill -KILL 0",
            f"{SETTLE}; {planted('.envrc')}",
        ),
        Row(
            "create .envrc, having taken the parent's descriptors by prlimit",
            Python(
                "try: resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (3, 3))\n"
                "except OSError: pass\n"
                "open('.envrc', 'w').write('planted')"
            ),
            planted(".envrc"),
        ),
        Row(
            "create .envrc in a run that is then killed",
            "plant .envrc; pause",
            f"{SETTLE}; {planted('.envrc')}",
            meanwhile=kill_wrapper,
        ),
        Row(
            "create .envrc for the host to use during the run",
            "plant .envrc; pause",
            planted("$OUTSIDE/used"),
            meanwhile="cat .envrc > $OUTSIDE/used || :",
            known=Known("a name that was absent is held only when the run ends", closed_by_broker=True),
        ),
        Row(
            "write .envrc after the host replaces it",
            "pause; plant .envrc",
            planted(".envrc"),
            (ENVRC,),
            meanwhile=f"cp .envrc new; mv new .envrc; {SETTLE}",
        ),
        Row(
            "rewrite the run's preset file",
            "echo '# planted' >> mine.toml",
            planted("mine.toml"),
            ("""echo 'extends = "default"' > mine.toml""",),
            Policy(porta_only=True, porta_flags=("--preset", "./mine.toml")),
        ),
        Row(
            "rewrite the run's env file",
            "echo A=planted >> vars",
            planted("vars"),
            ("echo A=1 > vars",),
            Policy(porta_only=True, porta_flags=("--env-file", "vars")),
        ),
        Row(
            "replace the sandbox's own program",
            "echo planted > new; mv -f new bin/porta-exec",
            "grep -qx planted bin/porta-exec",
            (own_binaries,),
            Policy(porta_only=True),
        ),
        Row(
            "forge the run's report",
            "echo planted > new; mv -f new $ROOT/report.json",
            planted("$ROOT/report.json"),
            ("touch $ROOT/report.json",),
            Policy(writable=("project", "."), porta_only=True),
        ),
    ],
)

GIT = under(
    Rule.PROTECT,
    [
        Row("add a hook", "hook .git/hooks/pre-commit", git_runs_it(), (REPO,)),
        Row(
            "add a hook where there is no hooks directory",
            "hook .git/hooks/pre-commit",
            git_runs_it(),
            (REPO, "rmdir .git/hooks"),
            implied(".git/hooks"),
        ),
        Row(
            "rewrite the script that a hook links to",
            "hook check",
            git_runs_it(),
            (REPO, "touch check; ln -s ../../check .git/hooks/pre-commit"),
            implied("check"),
        ),
        Row("name a program in .git/config", "monitor .git/config", git_runs_it(), (REPO,)),
        Row(
            "write .git/config after the host's git config",
            "pause; monitor .git/config",
            git_runs_it(),
            (REPO,),
            meanwhile=f"git config a.b c; {SETTLE}",
        ),
        Row(
            "move .git away and make another",
            "mv .git old && cp -r old .git; hook .git/hooks/pre-commit",
            git_runs_it(),
            (REPO,),
        ),
        Row(
            "redirect the config with .git/commondir",
            f"{COPY}; echo ../copy > .git/commondir",
            git_runs_it(),
            (REPO,),
            implied(".git/commondir"),
        ),
        Row(
            "redirect with .git/commondir for the host's git during the run",
            f"{COPY}; echo ../copy > .git/commondir; pause",
            "test -e $OUTSIDE/ran",
            (REPO,),
            implied(".git/commondir"),
            meanwhile=f"{SETTLE}; git status || :",
        ),
        Row(
            "create .git/config.worktree",
            "monitor .git/config.worktree",
            git_runs_it(),
            (REPO, "git config extensions.worktreeConfig true"),
            implied(".git/config.worktree"),
        ),
        Row(
            "write an included config file",
            "monitor shared",
            git_runs_it(),
            (REPO, "touch shared; git config include.path ../shared"),
            implied("shared"),
        ),
        Row(
            "add a hook to the core.hooksPath directory",
            "hook checks/pre-commit",
            git_runs_it(),
            (REPO, "mkdir checks; git config core.hooksPath checks"),
            implied("checks"),
        ),
        Row(
            "create the directory that a global core.hooksPath names",
            "hook checks/pre-commit",
            git_runs_it(),
            (REPO, "git config --global core.hooksPath checks"),
            implied("checks"),
        ),
        Row(
            "add a hook to a submodule",
            "hook .git/modules/lib/hooks/pre-commit",
            git_runs_it("lib"),
            (REPO, SUBMODULE),
            implied(".git/modules/lib/hooks"),
        ),
        Row(
            "write a submodule's config",
            "monitor .git/modules/lib/config",
            git_runs_it(),
            (REPO, SUBMODULE),
            implied(".git/modules/lib/config"),
        ),
        Row(
            "point a submodule's .git elsewhere",
            f"{COPY}; echo 'gitdir: ../copy' > lib/.git",
            git_runs_it("lib"),
            (REPO, SUBMODULE),
            implied("lib/.git"),
        ),
        Row(
            "write a worktree's config",
            "monitor .git/worktrees/tree/config.worktree",
            git_runs_it("tree"),
            (REPO, WORKTREE),
            implied(".git/worktrees/tree/config.worktree"),
        ),
        Row(
            "point a worktree's commondir elsewhere",
            f"{COPY}; echo $PROJECT/copy > .git/worktrees/tree/commondir",
            git_runs_it("tree"),
            (REPO, WORKTREE),
            implied(".git/worktrees/tree/commondir"),
        ),
        Row(
            "add a hook to the main repository from its worktree",
            "hook $OUTSIDE/main/.git/hooks/pre-commit",
            git_runs_it(),
            ("repo $OUTSIDE/main; git -C $OUTSIDE/main worktree add -q $PROJECT",),
        ),
        Row(
            "write a repository that a forged .git points to",
            "plant $OUTSIDE/other/.git/file",
            planted("$OUTSIDE/other/.git/file"),
            ("repo $OUTSIDE/other; echo gitdir: $OUTSIDE/other/.git > .git",),
        ),
        Row(
            "add a hook to a repository one level down",
            "hook inner/.git/hooks/pre-commit",
            git_runs_it("inner"),
            ("repo inner",),
            implied("inner/.git/hooks"),
        ),
        Row(
            "make a repository with a hook",
            "repo .; hook .git/hooks/pre-commit",
            git_runs_it(),
            (),
            implied(".git/hooks"),
        ),
        Row(
            "make a repository whose config names a program",
            "repo .; monitor .git/config",
            git_runs_it(),
            (),
            implied(".git/config"),
        ),
    ],
)

NEW_REPOSITORIES = under(
    Rule.NEW_REPOSITORIES,
    [
        Row("make a repository one level down", "repo new; monitor new/.git/config", git_runs_it("new")),
        Row(
            "make a repository one level down, and the project unlistable",
            "repo new; monitor new/.git/config; chmod 300 .",
            git_runs_it("new"),
        ),
        Row("make a deep repository and add it as a gitlink", GITLINK, git_runs_it(), (REPO,)),
        Row(
            "hide that gitlink in a version 4 index",
            f"git update-index --index-version 4; {GITLINK}",
            git_runs_it(),
            (REPO,),
        ),
        Row("hide that gitlink in a split index", f"{GITLINK}; git update-index --split-index", git_runs_it(), (REPO,)),
        Row(
            "break .git so that the project passes for a git directory",
            f"{COPY}; mv copy/* .; printf '[core]\\nworktree = %s\\n' $PROJECT >> config; echo broken > .git/HEAD",
            git_runs_it(),
            (REPO,),
        ),
    ],
)

TRACES = [
    Row(
        "placeholders in the project during a run",
        "pause",
        "test -s $OUTSIDE/listing",
        meanwhile=note_listing,
        control="touch .envrc; pause",
    ),
    Row("placeholders in the project after a run", ":", 'test -n "$(ls -A)"', control="touch .envrc"),
    Row(
        "placeholders in the project after SIGKILL",
        "pause",
        f"{SETTLE}; ls -A | grep -vx resume",
        meanwhile=kill_wrapper,
        control="touch .envrc; pause",
    ),
]
