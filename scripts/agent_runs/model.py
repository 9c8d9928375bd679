"""A model that makes the tool calls it was given, in order, and then says that it is done."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

Json = dict[str, Any]
DONE = "The script has ended."
ASIDE = "An aside."


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json | str
    id: str = field(default_factory=lambda: f"call_{uuid4().hex[:24]}")


Turn = Call | str


class Model:
    def __init__(self, marker: str) -> None:
        """Agents also ask for titles and the like. Only a request that holds `marker` is the conversation."""
        self.marker = marker
        self.turns: deque[Turn] = deque()

    def answer(self, request: str) -> Turn:
        if self.marker not in request:
            return ASIDE
        return self.turns.popleft() if self.turns else DONE
