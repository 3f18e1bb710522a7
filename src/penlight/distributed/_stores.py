"""Tables of keys and values that processes share. Values come back as bytes."""

from __future__ import annotations

import json
import os
import threading
import time
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from penlight._platform import files
from penlight.distributed._listening import RETRY_SECONDS
from penlight.distributed._types import DistStoreError, seconds_of

Text = str | bytes
DEFAULT_TIMEOUT = timedelta(minutes=5)


def _packed(value: Text) -> str:
    """A character for each byte, which JSON can carry."""
    if not isinstance(value, Text):
        raise TypeError(f"a store's keys and values are str or bytes, not {type(value).__name__}")
    return (value.encode() if isinstance(value, str) else value).decode("latin1")


def answer(table: dict[str, str], request: Sequence[Any]) -> Any:
    """Carries out one request, which the caller keeps apart from all others. None of them waits."""
    match request:
        case ["peek", str(key)]:
            return table.get(key)
        case ["keys", str(start)]:
            return [key.removeprefix(start) for key in table if key.startswith(start)]
        case ["delete", str(key)]:
            return table.pop(key, None) is not None
        case ["set", str(key), str(value)]:
            table[key] = value
        case ["append", str(key), str(value)]:
            table[key] = table.get(key, "") + value
        case ["add", str(key), int(amount)]:
            if not table.get(key, "0").removeprefix("-").isdecimal():
                return None
            table[key] = str(int(table.get(key, 0)) + amount)
            return int(table[key])
        case ["compare", str(key), str(expected), str(desired)]:
            if table.get(key, "") == expected:
                table[key] = desired
            return table.get(key, expected)
        case _:
            raise TypeError(f"a store's keys are strings and its amounts integers, but got {request[1:]}")
    return None


class Store:
    """What all stores can do. `get` and `wait` wait for their keys, for at most `timeout`."""

    timeout = DEFAULT_TIMEOUT

    def _ask(self, verb: str, key: str, *values: Any) -> Any:
        raise NotImplementedError("penlight cannot use a Store of your own; use TCPStore or FileStore")

    def set_timeout(self, timeout: timedelta) -> None:
        """Sets `timeout`. Zero means none."""
        seconds_of(timeout)
        self.timeout = timeout

    def set(self, key: str, value: Text) -> None:
        """Gives the key this value."""
        self._ask("set", key, _packed(value))

    def append(self, key: str, value: Text) -> None:
        """Lengthens the key's value."""
        self._ask("append", key, _packed(value))

    def add(self, key: str, amount: int) -> int:
        """Adds to a counter that starts at zero, and returns its new value."""
        if (total := self._ask("add", key, amount)) is None:
            raise ValueError(f"the value of {key!r} is no counter")
        return total

    def compare_set(self, key: str, expected_value: Text, desired_value: Text) -> bytes:
        """Sets the key if it has the expected value, of which "" matches none. Returns what it then has."""
        return self._ask("compare", key, _packed(expected_value), _packed(desired_value)).encode("latin1")

    def delete_key(self, key: str) -> bool:
        """Removes the key, and returns whether it was there."""
        return self._ask("delete", key)

    def check(self, keys: Sequence[str]) -> bool:
        """Whether all the keys are there now."""
        return all(self._ask("peek", key) is not None for key in keys)

    def _awaited(self, keys: Sequence[str], timeout: timedelta) -> list[bytes]:
        deadline, values = time.monotonic() + (seconds_of(timeout) or float("inf")), []
        for key in keys:
            while (value := self._ask("peek", key)) is None:
                if time.monotonic() > deadline:
                    raise DistStoreError(f"timed out after {timeout} waiting for the key {key!r}")
                time.sleep(RETRY_SECONDS)
            values.append(value.encode("latin1"))
        return values

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Returns once all the keys are there."""
        self._awaited(keys, self.timeout if timeout is None else timeout)

    def get(self, key: str) -> bytes:
        """The key's value, once it has one."""
        return self._awaited([key], self.timeout)[0]

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        """`get` for each key."""
        return self._awaited(keys, self.timeout)

    def multi_set(self, keys: Sequence[str], values: Sequence[Text]) -> None:
        """`set` for each key."""
        for key, value in list(zip(keys, values, strict=True)):
            self.set(key, value)

    def list_keys(self) -> list[str]:
        """The keys that are there now."""
        return self._ask("keys", "")

    def num_keys(self) -> int:
        """How many keys there are."""
        return len(self.list_keys())

    def has_extended_api(self) -> bool:
        """Whether there are `append`, `multi_get` and `multi_set`. There are."""
        return True


class HashStore(Store):
    """A store for the threads of one process."""

    def __init__(self) -> None:
        self._table: dict[str, str] = {}
        self._lock = threading.Lock()

    def _ask(self, verb: str, key: str, *values: Any) -> Any:
        with self._lock:
            return answer(self._table, [verb, key, *values])


class PrefixStore(Store):
    """Another store, with `prefix/` before each key."""

    def __init__(self, prefix: str, store: Store) -> None:
        self._prefix, self.underlying_store, self.timeout = prefix, store, store.timeout

    def _ask(self, verb: str, key: str, *values: Any) -> Any:
        return self.underlying_store._ask(verb, self._prefix + "/" + key, *values)


def _ask_file(path: str, part: str, request: Sequence[Any]) -> Any:
    with open(path, "a+b") as file, files.locked(file.fileno()):
        file.seek(0)
        before = file.read()
        try:
            tables = json.loads(before or b'{"values": {}, "users": {}}')
            table = tables[part]
        except (ValueError, LookupError, TypeError):
            raise DistStoreError(f"{path} holds something other than a FileStore of penlight's") from None
        reply = answer(table, request)
        if (after := json.dumps(tables).encode()) != before:
            file.truncate(0)
            file.write(after)
            file.flush()
        return reply


def _leave_file(path: str, world_size: int, pid: int) -> None:
    if (
        pid == os.getpid()
        and os.path.exists(path)
        and _ask_file(path, "users", ["add", "left", 1]) == world_size
    ):
        os.unlink(path)


class FileStore(Store):
    """A store in a file, which is removed when `world_size` of these have been freed."""

    def __init__(self, file_name: str, world_size: int = -1) -> None:
        self.path = os.path.abspath(file_name)
        self.list_keys()
        weakref.finalize(self, _leave_file, self.path, world_size, os.getpid())

    def _ask(self, verb: str, key: str, *values: Any) -> Any:
        return _ask_file(self.path, "values", [verb, key, *values])
