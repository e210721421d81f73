"""`/v1/admin/usage`."""

from backends.sql import Row
from backends.sql.listing import iter_rows
from saas.admin.usage import models, schemas
from saas.errors import build_validation_problem
from saas.http import Api, Context
from saas.http.exports import ExportRows, add_exports

_DAY, _TOTAL = schemas.UsageSchema(), schemas.UsageTotalSchema()
_EXAMPLE_RANGE = {"from": "2027-01-01", "to": "2027-01-31"}

api = Api("Usage", "Each tenant's committed changes, for billing.", "admin")


@api.route_list("/v1/admin/usage", schemas.UsageQuery(), _DAY, example=_EXAMPLE_RANGE)
@add_exports(_DAY)
def list_usage(context: Context) -> ExportRows:
    """List each tenant's changes by UTC day, oldest first. A day without any has no item."""
    database, query = context.service.database, dict(context.params)
    tenant_id = query.pop("tenant_id", None)
    if slug := query.pop("tenant", None):
        if tenant_id is not None:
            message = "Must not be given together with `tenant`."
            raise build_validation_problem({"tenant_id": [message]})
        tenant_id = _find_tenant_id(context, slug)
    statement = models.DAYS_OF_ALL_TENANTS if tenant_id is None else models.DAYS_OF_ONE_TENANT
    start = query["first_day"], 0
    query["after_day"], query["after_tenant_id"] = max(start, query.pop("after", start))
    rows = iter_rows(database, tenant_id, statement, query, _build_day_cursor_params)
    return ExportRows(rows, schemas.format_day_cursor)


def _find_tenant_id(context: Context, slug: str) -> int:
    """Return the id of the tenant that has `slug`, or else of the last one that had it."""
    if tenant := context.service.tenants.find(slug):
        return int(tenant["id"])
    (deleted_tenants,) = context.service.database.read(None, models.LAST_DELETED_BY_SLUG(slug=slug))
    if not deleted_tenants:
        raise build_validation_problem({"tenant": ["There is no such tenant."]})
    return int(deleted_tenants[0]["id"])


def _build_day_cursor_params(row: Row) -> Row:
    return {"after_day": row["day"], "after_tenant_id": row["tenant_id"]}


@api.route_list(
    "/v1/admin/usage/totals", schemas.UsageTotalsQuery(), _TOTAL, example=_EXAMPLE_RANGE
)
@add_exports(_TOTAL)
def list_usage_totals(context: Context) -> ExportRows:
    """List every tenant by slug, with the sum of its changes on those UTC days.

    A deleted tenant is listed only if it has changes on those days.
    """

    def build_cursor_params(row: Row) -> Row:
        return {"after_slug": row["tenant"], "after_tenant_id": row["tenant_id"]}

    query = dict(context.params)
    query["after_slug"], query["after_tenant_id"] = query.pop("after", ("", 0))
    rows = iter_rows(context.service.database, None, models.TOTALS, query, build_cursor_params)
    return ExportRows(rows, schemas.format_total_cursor)
