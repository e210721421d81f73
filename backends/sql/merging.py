"""Merges the calls of several operations into one set-based statement per original statement.

The calls of one operation keep their order. Operations are unordered, so they must be independent.
Each statement is written for one operation, and its bulk form is derived from that.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import replacement_traverse

from backends.sql.checks import get_elements, get_json_rows
from backends.sql.constructs import InsertIfAbsent, NowMs, json_rows
from backends.sql.parameters import RESERVED
from backends.sql.statements import BoundStatement, GuardedStatement, InsertRow, Row, Sql, Statement

type Send = Callable[..., list[list[Row]]]
"""Sends calls in one round trip, and returns the rows of each."""
type _Shape = tuple[Sql, ...]
"""The statements of one operation's calls."""

MIN_REPLANNED_CALLS = 16
"""Fewer calls of a prepared statement cost less than one that is planned on every execution."""
MAX_ROWS = 2000
"""The row limit of one merged write, which bounds its parameters in the server's memory."""

_INDEX_COLUMN = "call_index"


class _BulkForm(NamedTuple):
    statement: Sql
    parameters: list[str]
    """Those of the original statement that are now fields of `rows`."""
    has_input_rows: bool
    """Whether the original statement also takes `rows`."""
    sort_key: Callable[[Row], Any] | None = None
    """Set if it locks existing rows, which all transactions must do in one order."""

    def build_rows(self, param_sets: list[Row]) -> list[Row]:
        names = self.parameters
        if self.has_input_rows and not names:
            return [*params["rows"] for params in param_sets]
        rows = [{name: params[name] for name in names} for params in param_sets]
        if not self.has_input_rows:
            return rows
        pairs = zip(param_sets, rows, strict=True)
        return [row | shared for params, shared in pairs for row in params["rows"]]


_bulk_forms: WeakKeyDictionary[Sql, _BulkForm | None] = WeakKeyDictionary()


def merge_writes(
    writes: Sequence[Sequence[BoundStatement]], *, should_merge: bool
) -> list[BoundStatement]:
    """Flatten `writes`, and merge the calls of each statement if `should_merge` is true.

    A guarded update must match by primary key, and `expect` one row for each input row. Its bulk
    form then fails if any call would, or if two calls change the same row.
    """
    if len(writes) == 1 or not should_merge:
        return [*calls for calls in writes]
    merged: list[BoundStatement] = []
    for statement, _, param_sets in _group_by_statement(writes):
        if not (bulk := _choose_bulk_form(statement, len(param_sets))):
            merged += ((statement, params) for params in param_sets)
            continue
        rows = bulk.build_rows(param_sets)
        if bulk.sort_key:
            rows.sort(key=bulk.sort_key)
        for start in range(0, len(rows), MAX_ROWS):
            page = rows[start : start + MAX_ROWS]
            merged.append((bulk.statement, {"rows": page, "expect": len(page)}))
    return merged


def read_merged(
    send: Send, reads: Sequence[Sequence[BoundStatement]], *, should_merge: bool
) -> list[list[list[Row]]]:
    """Return the rows of each call in `reads`, grouped by operation."""
    if len(reads) == 1:
        return [send(*reads[0])]
    results_by_operation: list[list[list[Row]]] = [[] for _ in reads]
    merged_calls: list[BoundStatement] = []
    destinations: list[list[list[Row]]] = []
    for statement, operations, param_sets in _group_by_statement(reads):
        results: list[list[Row]] = [[] for _ in operations]
        for operation, result in zip(operations, results, strict=True):
            results_by_operation[operation].append(result)
        if should_merge and (bulk := _choose_bulk_form(statement, len(param_sets))):
            indexed = [params | {_INDEX_COLUMN: index} for index, params in enumerate(param_sets)]
            merged_calls.append((bulk.statement, {"rows": bulk.build_rows(indexed)}))
            destinations.append(results)
        else:
            merged_calls += ((statement, params) for params in param_sets)
            destinations += ([result] for result in results)
    for rows, results in zip(send(*merged_calls), destinations, strict=True):
        for row in rows:
            results[row.pop(_INDEX_COLUMN, 0)].append(row)
    return results_by_operation


def _group_by_statement(
    call_lists: Sequence[Sequence[BoundStatement]],
) -> list[tuple[Sql, list[int], list[Row]]]:
    """Return each statement to run, with its calls' indexes in `call_lists` and parameters."""
    shapes = [tuple([statement for statement, _ in calls]) for calls in call_lists]
    groups: list[tuple[Sql, list[int], list[Row]]] = []
    groups_by_shape: dict[_Shape, list[Any]] = {shape: [] for shape in shapes}
    for statement, users in _iter_common_order(groups_by_shape):
        groups.append((statement, [], []))
        for shape in users:
            groups_by_shape[shape].append(groups[-1])
    for index, (shape, calls) in enumerate(zip(shapes, call_lists, strict=True)):
        for group, call in zip(groups_by_shape[shape], calls, strict=True):
            group[1].append(index)
            group[2].append(call[1])
    return groups


def _iter_common_order(shapes: Iterable[_Shape]) -> Iterator[tuple[Sql, list[_Shape]]]:
    """Yield statements in an order that suits all `shapes`, each with the shapes that use it.

    This is the C3 merge. A statement repeats only if the shapes' orders contradict each other.
    """
    queues = {shape: deque(shape) for shape in shapes}
    while queues := {shape: queue for shape, queue in queues.items() if queue}:
        heads = [queue[0] for queue in queues.values()]
        tails = {*list(queue)[1:] for queue in queues.values()}
        statement = next((head for head in heads if head not in tails), heads[0])
        users = [shape for shape, queue in queues.items() if queue[0] is statement]
        for shape in users:
            queues[shape].popleft()
        yield statement, users


def _choose_bulk_form(statement: Sql, call_count: int) -> _BulkForm | None:
    """Return `None` unless the bulk form is cheaper than `call_count` calls of `statement`."""
    if call_count == 1 or not (bulk := _get_bulk_form(statement)):
        return None
    adds_planning = bulk.statement.replan and not statement.replan
    return None if adds_planning and call_count < MIN_REPLANNED_CALLS else bulk


def _get_bulk_form(statement: Sql) -> _BulkForm | None:
    if statement not in _bulk_forms:
        _bulk_forms[statement] = _derive_bulk_form(statement)
    return _bulk_forms[statement]


def _derive_bulk_form(statement: Sql) -> _BulkForm | None:
    if statement.across_tenants:
        return None
    sql, elements = statement.sql, get_elements(statement.sql)
    sources = [rows for node in elements if (rows := get_json_rows(node)) is not None]
    binds = (node for node in elements if isinstance(node, sa.BindParameter) and node.required)
    fields = {
        bind.key: sa.column(bind.key, bind.type) for bind in binds if bind.key not in RESERVED
    }
    if isinstance(sql, sa.Select):
        fields[_INDEX_COLUMN] = sa.column(_INDEX_COLUMN, sa.Integer)
    input_rows = json_rows(*(sources[0].fields if sources else ()), *fields.values())
    bulk: Sql
    if sources and not fields:
        bulk = statement
    elif isinstance(statement, InsertRow):
        values = statement.values.items()
        columns = (_replace_inputs(input_rows, value).label(name) for name, value in values)
        query = sa.select(input_rows.c.tenant_id, *columns)
        bulk = Statement(statement.table.insert().from_select(query.selected_columns.keys(), query))
        bulk.replan = False  # It reads no table, so it has only one plan.
    elif isinstance(sql, sa.Select) and _is_simple_lookup(sql, elements):
        bulk = Statement(_replace_inputs(input_rows, sql).add_columns(input_rows.c[_INDEX_COLUMN]))
    elif isinstance(sql, sa.Update) and statement.guarded:
        bulk = GuardedStatement(_replace_inputs(input_rows, sql))
    elif isinstance(sql, sa.Insert) and sources:
        bulk = Statement(_replace_inputs(input_rows, sql))
    else:
        return None
    sort_key = None
    if isinstance(sql, sa.Update | InsertIfAbsent):
        key_names = [key.name for key in sql.table.primary_key if key.name != "tenant_id"]
        sort_key = itemgetter(*key_names)
    return _BulkForm(bulk, list(map(str, fields)), bool(sources), sort_key)


def _is_simple_lookup(query: sa.Select[*tuple[Any, ...]], elements: list[Any]) -> bool:
    """Exclude ORDER BY, LIMIT, DISTINCT, subqueries and aggregates: they would mix calls' rows."""
    for element in elements[1:]:
        is_allowed = isinstance(element, NowMs) or get_json_rows(element) is not None
        if isinstance(element, sa.SelectBase | FunctionElement) and not is_allowed:
            return False
    # An ON clause could not refer to `json_rows` unless they are in the join.
    has_join = query._setup_joins or any(isinstance(element, sa.Join) for element in elements)
    if has_join and all(get_json_rows(element) is None for element in elements):
        return False
    is_plain = query.compare(query.order_by(None).group_by(None).limit(None).offset(None))
    return is_plain and not query.compare(query.distinct())


def _replace_inputs(input_rows: sa.Subquery, clause: Any) -> Any:
    """Return `clause` with its bind parameters and its `json_rows` replaced by `input_rows`."""

    def is_json_rows(element: Any) -> bool:
        return isinstance(element, sa.Subquery) and get_json_rows(element.element) is not None

    def replace_input(element: Any, **_: Any) -> Any:
        is_parameter = isinstance(element, sa.BindParameter) and element.required
        if is_parameter or is_json_rows(getattr(element, "table", None)):
            return input_rows.c[element.key]
        return input_rows if is_json_rows(element) else None

    return replacement_traverse(clause, {}, replace_input)
