"""A response that is streamed as a file."""

from collections.abc import Iterator
from typing import NamedTuple

from backends.sql.listing import BUFFER_BYTES

CHUNK_CHARACTERS = 32 * 1024


class Download(NamedTuple):
    chunks: Iterator[bytes]
    """An empty chunk is not sent. It lets other requests run, and does not start the response."""
    file_name: str = ""
    """By default, the last segment of the path plus `extension`."""
    content_type: str = "text/csv; charset=utf-8"
    extension: str = ".csv"
    buffer_bytes: int = BUFFER_BYTES
    """The memory that `chunks` retains while it is suspended."""
