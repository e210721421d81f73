"""Stored ids, digests and timestamps. Timestamps are Unix time in milliseconds."""

import random
import time
from hashlib import sha256
from typing import TypedDict

import orjson

ID_PATTERN = "[0-9a-f]{32}"


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def generate_id() -> str:
    """Return 32 time-ordered hex digits: 12 of milliseconds, 4 of their fraction, 16 random.

    An id need not be unguessable: access to a record requires the tenant's API key.
    """
    time_ms, fraction_ns = divmod(time.time_ns(), 1_000_000)
    return (time_ms << 80 | fraction_ns >> 4 << 64 | random.getrandbits(64)).to_bytes(16).hex()


class RowIdentity(TypedDict):
    """The columns that every record has."""

    id: str
    created_ms: int


def generate_row_identity() -> RowIdentity:
    """Return the `id` and `created_ms` of a new row. Both encode the same millisecond."""
    row_id = generate_id()
    return {"id": row_id, "created_ms": get_id_time_ms(row_id)}


def get_id_time_ms(row_id: str) -> int:
    return int(row_id[:12], 16)


def get_min_id_at(time_ms: int) -> str:
    """Return a bound that sorts before the ids generated from `time_ms` on, and after the rest."""
    return f"{max(time_ms, 0):012x}"


def compute_digest(value: object) -> str:
    """Return the SHA-256 of `value` as JSON with sorted keys."""
    return sha256(orjson.dumps(value, str, orjson.OPT_SORT_KEYS)).hexdigest()
