"""The server's side of a WebSocket, for text messages."""

import base64
import hashlib
from collections.abc import Iterator
from io import BufferedIOBase

TEXT, CLOSE, PING, PONG = 1, 8, 9, 10


def accept(key: str) -> str:
    return base64.b64encode(hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()).decode()


def frame(payload: bytes, opcode: int = TEXT) -> bytes:
    size = len(payload)
    if size < 126:
        length = bytes([size])
    elif size < 1 << 16:
        length = bytes([126]) + size.to_bytes(2, "big")
    else:
        length = bytes([127]) + size.to_bytes(8, "big")
    return bytes([0x80 | opcode]) + length + payload


def messages(reader: BufferedIOBase, writer: BufferedIOBase) -> Iterator[bytes]:
    message = b""
    while len(head := reader.read(2)) == 2:
        is_last, opcode, size = head[0] & 0x80, head[0] & 0x0F, head[1] & 0x7F
        if size >= 126:
            size = int.from_bytes(reader.read(2 if size == 126 else 8), "big")
        mask = reader.read(4)
        payload = bytes(byte ^ mask[index % 4] for index, byte in enumerate(reader.read(size)))
        if opcode == CLOSE:
            writer.write(frame(payload, CLOSE))
            return
        if opcode == PING:
            writer.write(frame(payload, PONG))
        elif opcode != PONG:
            message += payload
            if is_last:
                yield message
                message = b""
