"""The responses that clients received, the stored records, and a consistency check of both."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.races.invariants import RECORDS, find_violations

LABEL_FIELDS = {
    "repairs": "description",
    "transactions": "payment_method",
    "putaways": "operator",
    "receipts": "receipt_number",
    "refunds": "reason",
    "movements": "operator",
    "corrections": "reason",
    "notes": "text",
    "claims": "metadata",
}
"""The field, per table, that stores the label of the request that created the record."""
FIELDS_AFTER = {
    "succeed": {"status": "succeeded"},
    "fail": {"status": "failed"},
    "void": {"status": "voided"},
    "reverse": {"status": "reversed"},
    "release": {"status": "released"},
    "complete": {"status": "completed"},
    "extend": {"status": "held", "version": 2},
}
"""The values, per verb, that only this change leaves in a record."""
COPIED_FIELDS = ("amount", "result")
"""The fields that a change copies from its body to the record."""


def add_label(table, body, label):
    if table in FIELDS_AFTER:
        return body
    return body | {LABEL_FIELDS[table]: {"label": label} if table == "claims" else label}


def get_label(table, row):
    stored = row[LABEL_FIELDS[table]]
    return (json.loads(stored)["label"] if table == "claims" else stored).lower()


class AttemptResult(NamedTuple):
    status: int | None
    """`None` if the response was lost."""
    code: str | None = None
    id: str | None = None
    strategy: str | None = None
    result: str | None = None

    @property
    def is_final(self):
        """False for a 429, a 5xx or a lost response, which the API contract says to retry."""
        return self.status is not None and self.status != 429 and self.status < 500

    def has_outcome_of(self, other):
        """Whether both are the same rejection, or both are successes with the same record."""
        is_same_status = self.status == other.status or {self.status, other.status} == {200, 201}
        return is_same_status and (self.code, self.id) == (other.code, other.id)


@dataclass
class RequestLog:
    """One logical request, and the result of each attempt to send it.

    `label` is `subject/variant`. Of all requests for one subject, the rules allow exactly one to
    create or change a record. Requests with its label are duplicates, and the others conflict with
    it.
    """

    tenant: str
    path: str
    """Relative to `/v1/`."""
    label: str
    body: dict | None
    attempts: list[AttemptResult] = field(default_factory=list)
    is_batched: bool = False
    is_premature: bool = False
    """Whether the state rejects it until after its final response. Its subject gets no record."""
    copy_attempts: list[AttemptResult] = field(default_factory=list)
    """Results of a keyed request's abandoned and delayed copies, which its client never sees."""

    @property
    def kind(self):
        """The table of a create, or the verb of a change."""
        return self.path.rpartition("/")[2]

    def is_applied_to(self, record):
        """For a change, which stores no label: whether `record` has the values that it sets."""
        copied = {name: value for name, value in (self.body or {}).items() if name in COPIED_FIELDS}
        return (FIELDS_AFTER[self.kind] | copied).items() <= record.items()


@dataclass
class History:
    request_logs: list[RequestLog]
    records: list[tuple[str, str, str]]
    """The tenant, id and label of every row in the tables of records."""
    tenant_lists: dict[str, dict[str, list[dict]]]
    """Each tenant's lists. `read_events` holds every event that the feed reader received."""
    delivered: set[str] | None = None
    """The event ids that a webhook receiver was sent, if there was one."""

    @property
    def attempts(self):
        return [
            attempt
            for request_log in self.request_logs
            for attempt in request_log.attempts + request_log.copy_attempts
        ]

    @property
    def strategies(self):
        """The lock strategies of the single requests. A batch response names none."""
        return {
            attempt.strategy
            for request_log in self.request_logs
            if not request_log.is_batched
            for attempt in request_log.attempts
        }

    @property
    def feed(self):
        return [event for lists in self.tenant_lists.values() for event in lists["events"]]

    @property
    def failures(self):
        """The number of results that caused a retry, by error code."""
        return Counter(
            attempt.code or "lost response" for attempt in self.attempts if not attempt.is_final
        )

    def find_violations(self):
        """Return up to five examples of each violated guarantee, by name."""
        examples_by_name = defaultdict(list)
        invariant_violations = (
            violation
            for lists in self.tenant_lists.values()
            for violation in find_violations(lists)
        )
        for name, example in (
            *self._iter_request_violations(),
            *invariant_violations,
            *self._iter_delivery_violations(),
        ):
            examples_by_name[name].append(example)
        return {name: examples[:5] for name, examples in examples_by_name.items()}

    def _iter_request_violations(self):
        listed = {
            (tenant, record["id"]): record
            for tenant, lists in self.tenant_lists.items()
            for name in RECORDS
            for record in lists[name]
        }
        stored = defaultdict(dict)
        for tenant, record_id, label in self.records:
            stored[_get_subject_key(tenant, label)][record_id] = label
            if (tenant, record_id) not in listed:
                yield "stored but not listed", record_id
        for request_log in self.request_logs:
            if request_log.kind in FIELDS_AFTER:
                record_id = request_log.path.split("/")[1]
                if request_log.is_applied_to(listed.get((request_log.tenant, record_id), {})):
                    stored[_get_subject_key(request_log.tenant, request_log.label)][record_id] = (
                        request_log.label
                    )
        requested_subjects = {
            _get_subject_key(request_log.tenant, request_log.label)
            for request_log in self.request_logs
        }
        for subject, records in stored.items():
            if len(records) > 1:
                yield "duplicated", records
            if subject not in requested_subjects:
                yield "never requested", records

        for request_log in self.request_logs:
            records, last = (
                stored[_get_subject_key(request_log.tenant, request_log.label)],
                request_log.attempts[-1],
            )
            if any(
                attempt.status == 500
                for attempt in request_log.attempts + request_log.copy_attempts
            ):
                yield "500", request_log
            if any(
                copy.is_final and not copy.has_outcome_of(last)
                for copy in request_log.copy_attempts
            ):
                yield "copy has another outcome", request_log
            if last.status in (200, 201):
                if records.get(last.id) != request_log.label:
                    yield "acknowledged but not stored", request_log
                if request_log.is_premature:
                    yield "wrongly accepted", request_log
            elif request_log.label in records.values():
                yield "rejected but stored", request_log
            elif last.status != 409 or not (records or request_log.is_premature):
                yield "wrongly rejected", request_log

        for result in ("created", "updated"):
            id_counts = Counter(attempt.id for attempt in self.attempts if attempt.result == result)
            yield from (
                (f"{result} twice", record_id)
                for record_id, count in id_counts.items()
                if count > 1
            )

    def _iter_delivery_violations(self):
        if self.delivered is not None:
            undelivered = {event["id"] for event in self.feed} - self.delivered
            yield from (("event not delivered", event_id) for event_id in undelivered)


def _get_subject_key(tenant, label):
    return tenant, label.lower().partition("/")[0]
