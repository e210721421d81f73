"""The SQL layer raises an error wherever its behavior would differ from SQLAlchemy's."""

import gc
import weakref

import pytest
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Enum,
    Integer,
    LargeBinary,
    MetaData,
    Numeric,
    Table,
    TypeDecorator,
    bindparam,
    column,
    exists,
    func,
    literal_column,
    or_,
    select,
    table,
    text,
)

from backends.errors import ConcurrencyError
from backends.sql import (
    TENANT_ID,
    Statement,
    build_join_condition,
    build_tenant_filter,
    json_rows,
    param,
)
from backends.sql.constructs import InsertIfAbsent
from backends.sql.drivers import DRIVERS, libpq, load_driver_class
from backends.sql.listing import PaginatedQuery
from saas.records.receipts.models import lines
from saas.records.repairs.models import LISTING, repairs
from tests.support.bodies import create_receipt_lines
from tests.support.source import iter_module_variables

r, _input_rows = repairs.c, json_rows(repairs.c.tenant_id, repairs.c.id)
_scoped = select(r.id).where(build_tenant_filter(repairs))
UNSCOPED_QUERIES = {
    "or": select(r.id).where(or_(build_tenant_filter(repairs), r.status == "open")),
    "not": select(r.id).where(~build_tenant_filter(repairs)),
    "text": text("SELECT id FROM repairs"),
    "text in a where": _scoped.where(text("1 = 1 OR 2 = 2")),
    "literal column": select(literal_column("(SELECT max(id) FROM repairs)")),
    "lightweight table": select(table("repairs", column("id"))),
    "selected and not tested": select(r.id, build_tenant_filter(repairs)),
    "subquery of the same table": _scoped.add_columns(select(func.max(r.id)).scalar_subquery()),
    "only the subquery": select(r.id).where(exists(_scoped)),
    "uncorrelated": _scoped.where(
        exists(select(r.id).where(build_tenant_filter(lines)).correlate(None))
    ),
    "union": _scoped.union(select(r.id)),
    "subquery in from": select(select(r.id).subquery()),
    "cte": select(select(r.id).cte()),
    "left of an outer join": select(r.id).outerjoin(
        lines, build_tenant_filter(lines) & build_tenant_filter(repairs)
    ),
    "rows that name their tenant": select(r.id).where(
        build_join_condition(repairs, _input_rows, "id")
    ),
    "insert of such rows": InsertIfAbsent(repairs, _input_rows),
    "insert from another's": lines.insert().from_select(["tenant_id"], select(r.tenant_id)),
    "update from": repairs.update()
    .where(build_tenant_filter(repairs))
    .values(description=lines.c.sku),
    "delete": repairs.delete(),
}


@pytest.mark.parametrize("name", UNSCOPED_QUERIES)
def test_sql_that_is_not_tenant_scoped_is_rejected_at_construction(name):
    with pytest.raises(TypeError, match="not scoped to the tenant"):
        Statement(UNSCOPED_QUERIES[name])


def test_a_table_may_be_scoped_through_a_join():
    joined = _scoped.join(lines, lines.c.tenant_id == r.tenant_id)
    assert "receipt_lines" in load_driver_class("sqlite").compile(Statement(joined)).sql


def test_every_list_passes_the_checks_under_every_combination_of_filters():
    listings = [value for _, value in iter_module_variables() if isinstance(value, PaginatedQuery)]
    assert len([statement for listing in listings for statement in listing.iter_statements()]) > 300


def test_a_list_rejects_an_unknown_filter():
    with pytest.raises(TypeError, match="no such filter: description"):
        LISTING({"description": "The belt slips."}, 1)


class CustomInteger(TypeDecorator):
    impl, cache_ok = Integer, True


@pytest.mark.parametrize(
    "kind", [LargeBinary, JSON, DateTime, Numeric, Boolean, CustomInteger, Enum("a")]
)
def test_a_type_whose_processors_would_be_skipped_is_rejected(kind):
    other_table = Table("theirs", MetaData(), Column("value", kind))
    for sql in (
        select(other_table.c.value),
        select(other_table),
        select(bindparam("value", type_=kind)),
    ):
        with pytest.raises(TypeError, match="use a text or an integer type"):
            Statement(sql)


def select_parameter(node, name, value):
    statement = Statement(select(bindparam(name, type_=Integer).label("echo")))
    return node.service.database.read(None, statement(**{name: value}))[0][0]["echo"]


@pytest.mark.parametrize("value", [b"1", True, 1.0], ids=repr)
def test_a_value_that_drivers_would_store_differently_is_rejected(node, value):
    with pytest.raises(TypeError, match="give a str or an int"):
        select_parameter(node, "value", value)


def test_a_parameter_gets_the_callers_value_unless_its_name_is_reserved(node):
    assert (select_parameter(node, "wait_ms", 7), select_parameter(node, "limit_ms", 8)) == (7, 8)
    for name in ("tenant_id", "lock_timeout_ms", "rows", "expect"):
        with pytest.raises(TypeError, match="reserved"):
            select_parameter(node, name, 7)


def test_a_check_violation_is_a_concurrency_error(node, client):
    create_receipt_lines(client, 5)
    overdraw = Statement(lines.update().where(build_tenant_filter(lines)).values(remaining=-1))
    with pytest.raises(ConcurrencyError, match="check_violation"):
        node.service.database.write(client.tenant_id, overdraw())


@pytest.mark.parametrize("kind", DRIVERS)
def test_an_unreferenced_statement_is_garbage_collected(kind):
    statement = Statement(_scoped.where(r.id == param(r.id), r.tenant_id == TENANT_ID))
    load_driver_class(kind).compile(statement)
    reference = weakref.ref(statement)
    del statement
    gc.collect()
    assert reference() is None


@pytest.mark.databases("postgresql")
def test_a_connection_prepares_a_bounded_number_of_statements(node, client, monkeypatch):
    prepared = text("SELECT count(*) FROM pg_prepared_statements").columns(column("n"))
    count = Statement(prepared, across_tenants=True, replan=True)
    with node.service.database.transaction(client.tenant_id) as transaction:
        before = transaction.run(count())[0][0]["n"]
        monkeypatch.setattr(libpq, "MAX_PREPARED", before + 5)
        for number in range(50):
            transaction.run(Statement(_scoped.where(r.version == number))())
        assert transaction.run(count())[0][0]["n"] == before + 5
