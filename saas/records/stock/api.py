"""`/v1/stock`."""

from backends.sql.listing import iter_rows
from saas.http import Api, Context
from saas.http.exports import ExportRows, add_exports
from saas.records.stock import ledger, schemas
from saas.records.stock.models import LISTING
from saas.records.stock.schemas import CURSOR, StockQuery, StockSchema, build_cursor_filters

_STOCK = StockSchema()
_ENTRY = schemas.StockEntrySchema()

api = Api("Stock", "The quantity of each SKU and batch at each location.", "warehouse")


@api.route_list("/v1/stock", StockQuery(), _STOCK)
@add_exports(_STOCK)
def list_stock(context: Context) -> ExportRows:
    """List stock above zero, by SKU, batch and location."""
    database, query = context.service.database, context.params
    rows = iter_rows(database, context.tenant.id, LISTING, query, build_cursor_filters)
    return ExportRows(rows, CURSOR.encode_key)


@api.route_list("/v1/stock/history", schemas.HistoryQuery(), _ENTRY, example={"sku": "BOLT-M8"})
@add_exports(_ENTRY)
def list_stock_history(context: Context) -> ExportRows:
    """List each change of a SKU's stock with the balance after it, newest first."""
    database, tenant_id = context.service.database, context.tenant.id
    rows = iter_rows(
        database, tenant_id, ledger.LISTING, context.params, ledger.build_cursor_filters
    )
    return ExportRows(rows, schemas.ENTRY_CURSOR.encode_key)
