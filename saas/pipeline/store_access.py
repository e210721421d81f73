"""Restricts an API key with `store_codes` to those stores.

`IdempotencyChecker` applies it to writes, and `Context` to reads. Such a key has only the
`payments` scopes, and each record of that area has an immutable `store_code`.
"""

from saas.errors import FORBIDDEN, Problem
from tenants import Caller


def is_restricted(caller: Caller | None) -> bool:
    return caller is not None and caller.store_codes is not None


def has_store_access(caller: Caller | None, store_code: str | None) -> bool:
    """`store_code` is `None` if no store is involved, or it is not known yet."""
    if caller is None or caller.store_codes is None or store_code is None:
        return True
    return store_code in caller.store_codes


def build_forbidden_problem() -> Problem:
    """It does not name the store, which the caller may not know."""
    return FORBIDDEN("The request is for a store that is not in the API key's store_codes.")
