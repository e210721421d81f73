"""Compiles statements and constructs to T-SQL."""

from typing import Any

from sqlalchemy.dialects.mssql.base import MSDialect
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.types import TypeEngine

from backends.sql.constructs import (
    JsonRows,
    NestedJson,
    NowMs,
    RowLimitHint,
    ScaledDecimal,
    TupleGreaterThan,
)
from backends.sql.drivers.base import InlineConstants
from backends.sql.drivers.mssql.plans import LoopJoinCompiler
from backends.sql.parameters import ROWS, TENANT_ID


class _Compiler(InlineConstants, LoopJoinCompiler):
    def bindparam_string(self, name: str, *args: Any, **kw: Any) -> str:
        return f"@{name}"


class _Dialect(MSDialect):
    statement_compiler = _Compiler
    _supports_offset_fetch = True


DIALECT = _Dialect(paramstyle="named", deprecate_large_types=True)  # type: ignore[no-untyped-call]


def get_type_name(sql_type: TypeEngine[Any]) -> str:
    return sql_type.compile(DIALECT).partition(" COLLATE ")[0]


@compiles(NowMs, "mssql")
def _compile_now_ms(element: NowMs, compiler: SQLCompiler, **kw: Any) -> str:
    return "DATEDIFF_BIG(millisecond, CAST('19700101' AS DATETIME2), SYSUTCDATETIME())"


@compiles(ScaledDecimal, "mssql")
def _compile_scaled_decimal(element: ScaledDecimal, compiler: SQLCompiler, **kw: Any) -> str:
    value = compiler.process(element.clauses, **kw)
    return f"CAST(CAST({value} AS DECIMAL(18, 4)) * 10000 AS BIGINT)"


@compiles(TupleGreaterThan, "mssql")
def _compile_tuple_comparison(element: TupleGreaterThan, compiler: SQLCompiler, **kw: Any) -> str:
    *leading, (left, right) = element.pairs
    condition = left > right
    for left, right in reversed(leading):
        condition = (left > right) | ((left == right) & condition)
    return f"({compiler.process(condition, **kw)})"


@compiles(RowLimitHint, "mssql")
def _compile_row_limit(element: RowLimitHint, compiler: SQLCompiler, **kw: Any) -> str:
    return f"TOP ({element.row_count})"


@compiles(JsonRows, "mssql")
def _compile_json_rows(element: JsonRows, compiler: SQLCompiler, **kw: Any) -> str:
    selected, declared = [], []
    if element.has_implicit_tenant:
        # Adding zero hides that `tenant_id` is constant. Otherwise a scan of the tenant's rows
        # would count as a seek, and a small tenant's cached plan would be reused for a large one.
        zero = f"0 * ISNULL(DATALENGTH({compiler.preparer.quote(element.fields[0].name)}), 0)"
        selected.append(f"{compiler.process(TENANT_ID)} + {zero} AS tenant_id")
    for field in element.fields:
        name = compiler.preparer.quote(field.name)
        sql_type, collate, collation = field.type.compile(compiler.dialect).partition(" COLLATE ")
        # In the database's default collation, comparing it with our columns would fail.
        selected.append(f"{name}{collate}{collation} AS {name}")
        declared.append(f"{name} {sql_type}{' AS JSON' * isinstance(field.type, NestedJson)}")
    source = compiler.process(ROWS)
    return f"SELECT {', '.join(selected)} FROM OPENJSON({source}) WITH ({', '.join(declared)})"
