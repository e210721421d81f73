"""Rate limits: a tenant's `requests_per_second`, and one on rejections before admission."""

import math
import struct
import time
from collections.abc import Hashable

from config.shared_memory import get_shared_memory
from saas.errors import ErrorCode, Result

RATE_LIMITED = ErrorCode("rate_limited", 429, Result.BUSY, "The tenant's rate limit is reached")

_SLOT = struct.Struct("qdqq")
"""A tenant's id, the end of its window, the requests in the window, and the limit it was set by."""
_SLOT_COUNT = 32_768
_MAX_PROBES = 16


class RateLimiter:
    """Fixed windows, in a hash table in memory that all of a node's web workers share.

    It takes no lock, which a killed worker could leave held. Two workers that count in the same
    microsecond admit one request too many.
    """

    def __init__(self) -> None:
        self._memory = get_shared_memory()

    def count_request(self, tenant_id: int, limit: int) -> None:
        now = time.monotonic()
        offset, end, request_count, window_limit = self._find_slot(tenant_id, limit, now)
        if request_count >= limit:
            problem = RATE_LIMITED(f"The limit is {limit:,} a second. Nothing was written.")
            problem.retry_after_seconds = math.ceil(end - now)
            raise problem
        self._write_slot(offset, tenant_id, end, request_count + 1, window_limit)

    def count_batch_items(self, tenant_id: int, limit: int, item_count: int) -> None:
        """A batch is admitted whole. The items above `limit` extend the window."""
        offset, end, count, window_limit = self._find_slot(tenant_id, limit, time.monotonic())
        end += max(min(count, limit) + item_count - limit, 0) / limit
        self._write_slot(offset, tenant_id, end, count + item_count, window_limit)

    def _write_slot(self, offset: int, *values: float) -> None:
        """Not `pack_into`, which first zeroes the slot: another worker would start a new window."""
        self._memory[offset : offset + _SLOT.size] = _SLOT.pack(*values)

    def _find_slot(self, tenant_id: int, limit: int, now: float) -> tuple[int, float, int, int]:
        """Return the offset and values of the tenant's slot, or else of an expired one."""
        free_offset = None
        for probe in range(_MAX_PROBES):
            offset = (hash((tenant_id,)) + probe) % _SLOT_COUNT * _SLOT.size
            owner_id, end, request_count, window_limit = _SLOT.unpack_from(self._memory, offset)
            if end > now and owner_id == tenant_id:
                if limit > window_limit:  # A higher limit shortens a window that a batch extended.
                    end, window_limit = now + (end - now) * window_limit / limit, limit
                    self._write_slot(offset, tenant_id, end, request_count, window_limit)
                return offset, end, request_count, window_limit
            if end <= now and free_offset is None:
                free_offset = offset
        return offset if free_offset is None else free_offset, now + 1, 0, limit


class RejectionThrottle:
    """Spaces out one flow's rejections, such as the responses to invalid keys.

    Each costs as much CPU time as a valid request, so a client that ignores them could use all of
    it. Only a request that is already rejected is delayed.
    """

    INTERVAL_SECONDS = 0.004
    BURST = 100
    MAX_DELAY_SECONDS = 10

    def __init__(self) -> None:
        self._due_times: dict[Hashable, float] = {}

    def delay(self, flow_id: Hashable) -> None:
        now = time.monotonic()
        due = max(self._due_times.get(flow_id, 0), now - self.BURST * self.INTERVAL_SECONDS)
        due = self._due_times[flow_id] = min(
            due + self.INTERVAL_SECONDS, now + self.MAX_DELAY_SECONDS
        )
        if due > now:
            time.sleep(due - now)
