"""Drive `porta serve` with the official Python SDK: python3 scripts/mcp-client.py target/debug/porta

It needs the packages mcp and wasmtime. The second only turns the test guest's text into a module.
"""

import argparse
import asyncio
import json
import shutil
import tempfile
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client, types
from wasmtime import wat2wasm

FIXTURES = Path(__file__).resolve().parent.parent / "shim/tests/wasm"
OLDEST = "2025-03-26"
NEWEST = types.LATEST_PROTOCOL_VERSION


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"expected {wanted!r}, and got {found!r}")


async def begin(session: ClientSession, revision: str) -> None:
    if revision == NEWEST:
        await session.discover()
    else:
        # The SDK's own initialize() always offers its newest handshake.
        about = types.Implementation(name="check", version="0")
        offer = types.InitializeRequestParams(
            protocol_version=revision, capabilities=types.ClientCapabilities(), client_info=about
        )
        session.adopt(await session.send_request(types.InitializeRequest(params=offer), types.InitializeResult))
        await session.send_notification(types.InitializedNotification())
    expect(session.protocol_version, revision)


async def call(session: ClientSession, tool: str, **arguments: object) -> tuple[bool, str]:
    """Whether it failed, and its text."""
    result = await session.call_tool(tool, arguments)
    return result.is_error, "".join(part.text for part in result.content if isinstance(part, types.TextContent))


async def exercise(session: ClientSession) -> None:
    names = [tool.name for tool in (await session.list_tools()).tools]
    expect((names[0], names[-1]), ("echo", "porta.exec"))
    expect(await call(session, "echo", text="é"), (False, '{"tool":"echo","arguments":{"text":"é"}}'))
    expect((await call(session, "echo", text=1))[0], True)
    expect(await call(session, "fail"), (True, "no"))
    expect((await call(session, "trap"))[0], True)

    stuck = asyncio.create_task(call(session, "loop"))
    expect(await asyncio.gather(*(call(session, "count") for _ in range(20))), [(False, "1")] * 20)
    expect(stuck.cancel(), True)

    failed, text = await call(session, "porta.exec", command="echo", args=["hi"])
    expect((failed, json.loads(text)["stdout"]), (False, "hi\n"))

    expect([resource.name for resource in (await session.list_resources()).resources], ["notes"])
    expect("_resource_read" in str((await session.read_resource("tools://notes")).contents), True)
    expect([prompt.name for prompt in (await session.list_prompts()).prompts], ["greet"])
    expect("_prompt_get" in str((await session.get_prompt("greet", {"who": "you"})).messages), True)


async def drive(porta: Path, project: str, revision: str) -> None:
    words = ["serve", "tools.wasm", "--capability", "exec", "--allow-exec", "echo"]
    server = StdioServerParameters(command=str(porta), args=words, cwd=project, env={"HOME": project})
    async with stdio_client(server) as (reader, writer), ClientSession(reader, writer) as session:
        await begin(session, revision)
        await exercise(session)
    print(f"{revision}: passed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("porta", type=Path)
    porta = parser.parse_args().porta.resolve()
    with tempfile.TemporaryDirectory() as project:
        Path(project, "tools.wasm").write_bytes(wat2wasm((FIXTURES / "tools.wat").read_text()))
        shutil.copy(FIXTURES / "tools.manifest.json", project)
        for revision in (OLDEST, NEWEST):
            asyncio.run(drive(porta, project, revision))


if __name__ == "__main__":
    main()
