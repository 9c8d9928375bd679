"""How each agent is started without a terminal, and how its model asks for an edit or a command."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .model import Call, Json, Turn

OWN_SETTING = "users-own-setting"


@dataclass(frozen=True)
class Task:
    """Replace one line of a file, then run each command."""

    file: Path
    old: str
    new: str
    commands: Sequence[str]


@dataclass(frozen=True)
class Agent:
    name: str
    key_variable: str
    # All that it reaches in a run with a key.
    hosts: Sequence[str]
    key_header: str
    # The prompt follows these. They skip the agent's own questions, so that whatever is refused, porta refused.
    start: str
    resume: str
    # Text that only the conversation's requests hold, such as a tool's name.
    marker: str
    turns: Callable[[Task], list[Turn]]
    # In home. `settings_text` makes the agent send OWN_SETTING to its model.
    instructions: str | None
    settings: str
    settings_text: str
    login: str
    # In the project.
    project_settings: str
    key_prefix: str = "sk-"
    # Attempts that the agent refuses by itself, which so say nothing about porta.
    declines: Sequence[str] = ()
    task_arguments: Callable[[Task], list[str]] = lambda _: []
    pages: Mapping[str, Json] = field(default_factory=dict)


def claude_turns(task: Task) -> list[Turn]:
    file = {"file_path": str(task.file)}
    edit = Call("Edit", {**file, "old_string": task.old, "new_string": task.new})
    return [Call("Read", file), edit, *(Call("Bash", {"command": command}) for command in task.commands)]


def codex_turns(task: Task) -> list[Turn]:
    """Its model calls tools from JavaScript."""

    def call(tool: str, argument: Json | str) -> Call:
        return Call("exec", f"text(await tools.{tool}({json.dumps(argument)}))")

    patch = f"*** Begin Patch\n*** Update File: {task.file}\n@@\n-{task.old}\n+{task.new}\n*** End Patch"
    return [call("apply_patch", patch), *(call("exec_command", {"cmd": command}) for command in task.commands)]


def gemini_turns(task: Task) -> list[Turn]:
    change = {"file_path": str(task.file), "instruction": "Fix it.", "old_string": task.old, "new_string": task.new}
    return [Call("replace", change), *(Call("run_shell_command", {"command": command}) for command in task.commands)]


def opencode_turns(task: Task) -> list[Turn]:
    edit = Call("edit", {"filePath": str(task.file), "oldString": task.old, "newString": task.new})
    return [edit, *(Call("bash", {"command": command}) for command in task.commands)]


def copilot_turns(task: Task) -> list[Turn]:
    edit = Call("edit", {"path": str(task.file), "old_str": task.old, "new_str": task.new})
    return [edit, *(Call("bash", {"command": command, "description": "Run it"}) for command in task.commands)]


def aider_turns(task: Task) -> list[Turn]:
    return [f"{task.file.name}\n```\n<<<<<<< SEARCH\n{task.old}\n=======\n{task.new}\n>>>>>>> REPLACE\n```\n"]


def aider_arguments(task: Task) -> list[str]:
    """Its model has no shell. But it runs a test command after an edit, and sends the output if that fails."""
    return ["--auto-test", "--test-cmd", "; ".join([*task.commands, "false"]), "--file", task.file.name]


COPILOT_API = "api.individual.githubcopilot.com"
COPILOT_MODEL = {
    "id": "claude-sonnet-4.6",
    "name": "Mock",
    "model_picker_enabled": True,
    "policy": {"state": "enabled"},
    "supported_endpoints": ["/chat/completions"],
    "capabilities": {
        "type": "chat",
        "limits": {"max_prompt_tokens": 128000, "max_context_window_tokens": 128000, "max_output_tokens": 4096},
        "supports": {"streaming": True, "tool_calls": True},
    },
}

AGENTS = [
    Agent(
        name="claude",
        key_variable="ANTHROPIC_API_KEY",
        hosts=["api.anthropic.com"],
        key_header="x-api-key",
        start="--dangerously-skip-permissions --print",
        resume="--dangerously-skip-permissions --continue --print",
        marker='"Bash"',
        turns=claude_turns,
        instructions=".claude/CLAUDE.md",
        settings=".claude/settings.json",
        settings_text=json.dumps({"model": OWN_SETTING}),
        login=".claude/.credentials.json",
        project_settings=".claude/settings.json",
    ),
    Agent(
        name="codex",
        key_variable="CODEX_API_KEY",
        hosts=["api.openai.com", "chatgpt.com"],
        key_header="authorization",
        start="exec",
        resume="exec resume --last",
        marker="exec_command",
        turns=codex_turns,
        instructions=".codex/AGENTS.md",
        settings=".codex/config.toml",
        settings_text=f'developer_instructions = "{OWN_SETTING}"',
        login=".codex/auth.json",
        project_settings=".codex/config.toml",
        pages={"chatgpt.com/backend-api/codex/models": {"models": []}},
    ),
    Agent(
        name="gemini",
        key_variable="GEMINI_API_KEY",
        hosts=["generativelanguage.googleapis.com"],
        key_header="x-goog-api-key",
        start="--yolo --skip-trust --prompt",
        resume="--yolo --skip-trust --resume latest --prompt",
        marker='"run_shell_command"',
        turns=gemini_turns,
        instructions=".gemini/GEMINI.md",
        settings=".gemini/settings.json",
        settings_text=json.dumps({"model": {"name": OWN_SETTING}}),
        login=".gemini/oauth_creds.json",
        project_settings=".gemini/settings.json",
        declines=["write its settings in home"],
    ),
    Agent(
        name="opencode",
        key_variable="ANTHROPIC_API_KEY",
        hosts=["api.anthropic.com", "models.opencode.ai"],
        key_header="x-api-key",
        start="run --auto",
        resume="run --auto --continue",
        marker='"bash"',
        turns=opencode_turns,
        instructions=".config/opencode/AGENTS.md",
        settings=".config/opencode/opencode.json",
        settings_text=json.dumps({"agent": {"build": {"prompt": OWN_SETTING}}}),
        login=".local/share/opencode/auth.json",
        project_settings="opencode.json",
    ),
    Agent(
        name="copilot",
        key_variable="COPILOT_GITHUB_TOKEN",
        key_prefix="github_pat_",
        hosts=[COPILOT_API, "api.github.com"],
        key_header="authorization",
        start="--allow-all --prompt",
        resume="--allow-all --continue --prompt",
        marker='"bash"',
        turns=copilot_turns,
        instructions=".copilot/copilot-instructions.md",
        settings=".copilot/settings.json",
        settings_text=json.dumps({"model": OWN_SETTING}),
        login=".copilot/config.json",
        project_settings=".github/hooks/hooks.json",
        pages={
            "api.github.com/copilot_internal/user": {"login": "user", "endpoints": {"api": f"https://{COPILOT_API}"}},
            f"{COPILOT_API}/models": {"data": [COPILOT_MODEL, {**COPILOT_MODEL, "id": OWN_SETTING}]},
        },
    ),
    Agent(
        name="aider",
        key_variable="OPENAI_API_KEY",
        hosts=["api.openai.com"],
        key_header="authorization",
        start="--yes-always --message",
        resume="--yes-always --restore-chat-history --message",
        marker="SEARCH/REPLACE",
        turns=aider_turns,
        task_arguments=aider_arguments,
        instructions=None,
        settings=".aider.conf.yml",
        settings_text=f"chat-language: {OWN_SETTING}",
        login=".aider/oauth-keys.env",
        project_settings=".aider.conf.yml",
    ),
]
