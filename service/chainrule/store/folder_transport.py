"""Kombu's filesystem transport, made safe against a kill or a full disk in mid-write."""

import uuid
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps, loads


class Channel(filesystem.Channel):
    # Routing tables stay in memory, where they cannot be left half written.
    supports_fanout = False

    def get_table(self, exchange: str) -> list:
        return self.state.exchanges[exchange]["table"]

    def _put(self, queue: str, payload: Any, **_: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out, uuid.uuid4().hex)
        try:
            draft.write_text(dumps(payload))
            draft.rename(f"{draft}.{queue}.msg")
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: Any = None) -> Any:
        for path in Path(self.data_folder_in).iterdir():
            if path.name.endswith(f".{queue}.msg"):
                # The reader that deletes a message owns it. A power cut can leave invalid JSON.
                with suppress(FileNotFoundError, ValueError):
                    content = path.read_bytes()
                    path.unlink()
                    return loads(content)
        raise Empty


class Transport(filesystem.Transport):
    Channel = Channel
