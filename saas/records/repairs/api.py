"""`/v1/repairs`."""

from saas.http import Api, Context
from saas.http.exports import ExportRows, add_exports
from saas.records.occurrence_lists import find_rows
from saas.records.repairs import operations, schemas
from saas.records.repairs.models import LISTINGS
from saas.records.repairs.operations import REPAIR

api = Api("Repairs", "One open work order per fixed asset.", "repairs")
api.write(
    "POST",
    "/v1/repairs",
    operations.CreateRepair,
    request_schema=schemas.NewRepairSchema(),
    example={"asset_code": "AG00264", "description": "The belt slips.", "priority": "high"},
)
api.read("/v1/repairs/<id>", REPAIR)
api.write(
    "PATCH",
    "/v1/repairs/<id>",
    operations.EditRepair,
    request_schema=schemas.RepairEditSchema(partial=True),
    example={"assignee": "night shift"},
)
api.write("POST", "/v1/repairs/<id>/start", operations.StartRepair)
api.write(
    "POST",
    "/v1/repairs/<id>/complete",
    operations.CompleteRepair,
    request_schema=schemas.CompletionSchema(),
    example={"resolution": "Replaced the belt."},
)
api.write("POST", "/v1/repairs/<id>/cancel", operations.CancelRepair)
api.write("POST", "/v1/repairs/<id>/reopen", operations.ReopenRepair)


@api.route_list("/v1/repairs", schemas.RepairQuery(), REPAIR.schema)
@add_exports(REPAIR.schema)
def list_repairs(context: Context) -> ExportRows:
    """List repairs, newest first. A filter on `occurred_at` also sorts them by it."""
    return find_rows(context, LISTINGS)
