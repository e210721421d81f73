"""Claims, with their leases and results. Lease times are whole hours."""

from dataclasses import dataclass

from tests.races.model.base import Model


@dataclass
class Claim:
    body: dict
    attempt: int
    expiry_hour: int | None
    expired_id: str | None
    """The claim that this one took over from."""
    status: str = "held"
    result: object = None


class Claims(Model):
    def __init__(self):
        super().__init__()
        self.claims = {}

    def _compute_expiry_hour(self, body):
        return self.hour + body["lease_seconds"] // 3600 if "lease_seconds" in body else None

    def create_claims(self, body, key, response_data):
        if not key and ("metadata" not in body or "lease_seconds" in body):
            return "idempotency_key_required", None
        attempts = {
            record_id: claim
            for record_id, claim in self.claims.items()
            if (claim.body["scope"], claim.body["key"]) == (body["scope"], body["key"])
        }
        holder_id = next(
            (k for k, x in attempts.items() if x.status in ("held", "completed")), None
        )
        holder = attempts.get(holder_id)
        is_leased = holder and holder.status == "held" and holder.expiry_hour is not None
        is_same_owner = (
            holder and "metadata" in body and holder.body.get("metadata") == body["metadata"]
        )
        if is_same_owner and (
            holder.status == "completed" or not (is_leased or "lease_seconds" in body)
        ):
            return "replayed", holder_id
        if not key and str(body) in self.deduplication_entries:
            return "idempotency_key_required", None
        if holder and not (is_leased and holder.expiry_hour <= self.hour):
            return "claim_taken", None
        if holder:
            holder.status = "expired"
        claim = Claim(body, len(attempts) + 1, self._compute_expiry_hour(body), holder_id)
        self.claims[response_data["id"]] = claim
        return "created", response_data["id"]

    def change_claims(self, record_id, verb, *, body):
        claim = self.claims[record_id]
        match claim.status, verb:
            case "expired", _:
                return "lease_lost"
            case "released", "release":
                return "replayed"
            case "completed", "complete":
                return "replayed" if body.get("result") == claim.result else "claim_mismatch"
            case "held", "release":
                claim.status = "released"
            case "held", "complete":
                claim.status, claim.result = "completed", body.get("result")
            case "held", "extend" if claim.expiry_hour is not None:
                claim.expiry_hour = self._compute_expiry_hour(body)
                return "extended"
            case _:
                return "invalid_state"
        return claim.status

    def record_event(self, event_type, record_id):
        if event_type == "claim.created" and (expired_id := self.claims[record_id].expired_id):
            super().record_event("claim.expired", expired_id)
        super().record_event(event_type, record_id)
