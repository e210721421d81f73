"""`/v1/claims`."""

from saas.http import Api, Context, Page
from saas.http.pagination import list_records
from saas.records.claims import operations, schemas
from saas.records.claims.models import LISTING
from saas.records.claims.operations import CLAIM

api = Api("Claims", "One holder for each key, for your own kinds of record.", "claims")
api.write(
    "POST",
    "/v1/claims",
    operations.CreateClaim,
    request_schema=schemas.NewClaimSchema(),
    example={"scope": "coupon", "key": "WELCOME-7F3K", "metadata": {"order": "A-1001"}},
)
api.read("/v1/claims/<id>", CLAIM)
api.write(
    "POST",
    "/v1/claims/<id>/complete",
    operations.CompleteClaim,
    request_schema=schemas.ClaimCompletionSchema(),
    example={"result": {"charge_id": "ch_1001"}},
)
api.write(
    "POST",
    "/v1/claims/<id>/extend",
    operations.ExtendClaim,
    request_schema=schemas.LeaseExtensionSchema(),
    example={"lease_seconds": 600},
)
api.write("POST", "/v1/claims/<id>/release", operations.ReleaseClaim)


@api.route_list("/v1/claims", schemas.ClaimQuery(), CLAIM.schema)
def list_claims(context: Context) -> Page:
    """List claims, newest first."""
    return list_records(context, LISTING, CLAIM)
