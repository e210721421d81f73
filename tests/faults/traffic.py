"""Clients that send writes, duplicates and conflicting requests, and retry per the contract."""

import http.client
import itertools
import random
import threading
import time
from collections import deque
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import orjson

from tests.faults.history import (
    LABEL_FIELDS,
    AttemptResult,
    History,
    RequestLog,
    add_label,
    get_label,
)
from tests.faults.subjects import (
    GROUPABLE_SUBJECTS,
    KEYED_SUBJECTS,
    PREMATURE_SUBJECTS,
    SUBJECTS,
    RecordFactory,
    build_conflicting_sales,
)
from tests.races.invariants import TenantLists
from tests.support import bodies
from tests.support.clients import Client
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until

BATCH = "/v1/batch"
CLIENTS = 8
DELAYED_COPIES = 4
"""The number of earlier keyed requests and batches to repeat in each cycle of subjects."""
RETRY_DELAY_SECONDS = 0.05
FEED_POLL_SECONDS = 0.1


def _parse_result(result, strategy):
    record_id = result["data"]["id"] if "result" in result and result["status"] < 300 else None
    return AttemptResult(
        result["status"], result.get("code"), record_id, strategy, result.get("result")
    )


def _read_results(connection, count):
    try:
        response = connection.getresponse()
        document = orjson.loads(response.read())
    except OSError, http.client.HTTPException:
        connection.close()
        return [AttemptResult(None)] * count, None
    results = document.get("results") or [document | {"status": response.status}] * count
    return [
        _parse_result(result, response.headers["Lock-Strategy"]) for result in results
    ], document


class Message(NamedTuple):
    """One HTTP request, with a `RequestLog` for each write in it. All its copies are identical."""

    request_logs: list[RequestLog]
    tenant: Client
    path: str
    body: dict | None
    key: str | None

    @property
    def arguments(self):
        """The arguments of `start_request` and `send_until_final` that follow the node index."""
        return self.tenant, "POST", self.path, self.body, self.key, len(self.request_logs)

    def add_copy_attempts(self, attempts):
        for request_log, attempt in zip(self.request_logs, attempts, strict=True):
            request_log.copy_attempts.append(attempt)


def _build_message(tenant, path, label, body, key):
    request_log = RequestLog(tenant.slug, path, label, body)
    body = add_label(request_log.kind, body, label)
    return Message([request_log], tenant, f"/v1/{path}", body, key)


def _build_batch(tenant, messages, key):
    items = [
        {"path": message.path, "idempotency_key": message.key}
        | ({} if message.body is None else {"body": message.body})
        for message in messages
    ]
    request_logs = [replace(message.request_logs[0], is_batched=True) for message in messages]
    return Message(request_logs, tenant, BATCH, {"requests": items}, key)


class RetryingClient:
    """One keep-alive connection to each node, for use by one thread."""

    def __init__(self, nodes):
        self._connections = [node.create_connection() for node in nodes]

    def close(self):
        for connection in self._connections:
            connection.close()

    def send_with_retries(self, first_node, tenant, method, path, body=None, key=None):
        """Retry round-robin until the result is final. Return all results and the last body."""
        attempt_lists, document = self.send_until_final(
            first_node, tenant, method, path, body, key, 1
        )
        return [attempt for (attempt,) in attempt_lists], document

    def start_request(self, node_index, tenant, method, path, body, key, count):
        """Send one copy. Return a function that reads its `count` results and its body."""
        connection = self._connections[node_index % len(self._connections)]
        headers = {"Authorization": f"Bearer {tenant.api_key}"}
        headers |= {"Idempotency-Key": key} if key else {}
        try:
            connection.request(method, path, body and orjson.dumps(body), headers)
        except OSError, http.client.HTTPException:
            connection.close()
            return lambda: ([AttemptResult(None)] * count, None)
        return partial(_read_results, connection, count)

    def send_until_final(self, first_node, tenant, method, path, body, key, count):
        """Retry until all `count` results are final. Return each attempt's, and the last body."""
        attempts, deadline = [], time.monotonic() + TIMEOUT_SECONDS
        while True:
            node_index = first_node + len(attempts)
            receive = self.start_request(node_index, tenant, method, path, body, key, count)
            latest, document = receive()
            attempts.append(latest)
            if all(result.is_final for result in latest):
                return attempts, document
            assert time.monotonic() < deadline, f"service did not resume: {attempts[-3:]}"
            if len(attempts) >= len(self._connections):
                time.sleep(RETRY_DELAY_SECONDS)

    def read_all(self, tenant, path):
        items, cursor = [], ""
        while True:
            _, page = self.send_with_retries(0, tenant, "GET", path + cursor)
            items += page["data"]
            if not page["next_cursor"]:
                return items
            cursor = f"&cursor={page['next_cursor']}"


class Traffic:
    """Runs for as long as its `with` block, while a reader follows each tenant's feed."""

    def __init__(self, nodes, tenants):
        self.nodes, self.tenants = nodes, tenants
        self.request_logs = []
        """The requests that have a final result."""
        self._feeds = {tenant: [] for tenant in tenants}
        self._cursors = dict.fromkeys(tenants, "0")
        self._factories = {
            tenant: RecordFactory(partial(self._create_record, tenant)) for tenant in tenants
        }
        self._keyed_messages = deque(maxlen=200)
        self._random = random.Random(3)
        self._script, self._script_lock = self._iter_requests(), threading.Lock()
        self._stop = threading.Event()

    def __enter__(self):
        self._futures = [run_in_background(self._send_requests) for _ in range(CLIENTS)]
        self._futures.append(run_in_background(self._follow_feeds))
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for future in self._futures:
            future.result()

    def wait_for_requests(self, request_count=40):
        """Wait until `request_count` more requests have completed."""
        target_count = len(self.request_logs) + request_count
        wait_until(
            lambda: (
                len(self.request_logs) >= target_count
                or any(future.done() for future in self._futures)
            )
        )

    def wait_for_results(self, required_results):
        """Wait until each (kind, result) pair in `required_results` was a request's final one."""
        wait_until(
            lambda: (
                {(log.kind, log.attempts[-1].result) for log in [*self.request_logs]}
                >= required_results
            )
        )

    def wait_for_strategy(self, tenant, strategy):
        """Wait until every node uses `strategy` for `tenant`'s creates."""

        def is_strategy_used(node):
            with closing(RetryingClient([node])) as caller:
                label = f"{bodies.generate_code().lower()}/probe"
                last, _ = self._run(
                    caller, 0, tenant, "transactions", label, bodies.build_transaction()
                )
            return last.strategy == strategy

        for node in self.nodes:
            wait_until(lambda node=node: is_strategy_used(node))

    def build_history(self, inspector):
        """Call after the traffic stops. `inspector` is a `LocalNode` on the same database."""
        wait_until(
            lambda: not any(inspector.count(tenant, "outbox_chunks") for tenant in self.tenants)
        )
        with closing(RetryingClient(self.nodes)) as caller:
            while self._read_feeds(caller):
                pass
            tenant_lists = {
                tenant.slug: TenantLists(partial(caller.read_all, tenant), events=events).load_all()
                for tenant, events in self._feeds.items()
            }
        records = [
            (tenant.slug, row["id"], get_label(table, row))
            for tenant in self.tenants
            for table in LABEL_FIELDS
            for row in inspector.read_rows(tenant, table)
        ]
        return History(self.request_logs, records, tenant_lists)

    def _send_requests(self):
        with closing(RetryingClient(self.nodes)) as caller:
            while not self._stop.is_set():
                with self._script_lock:
                    run, *request = next(self._script)
                run(caller, *request)

    def _run(self, caller, first_node, tenant, path, label, body, key=None):
        message = _build_message(tenant, path, label, body, key)
        document = self._send_message(caller, first_node, message)
        return message.request_logs[0].attempts[-1], document

    def _send_message(self, caller, first_node, message):
        attempt_lists, document = caller.send_until_final(first_node, *message.arguments)
        for request_log, *attempts in zip(message.request_logs, *attempt_lists, strict=True):
            request_log.attempts = attempts
        self.request_logs += message.request_logs
        if message.key:
            self._keyed_messages.append(message)
        return document

    def _send_delayed_copy(self, caller, first_node, message):
        for attempts in caller.send_until_final(first_node, *message.arguments)[0]:
            message.add_copy_attempts(attempts)

    def _run_premature_request(self, caller, number, tenant, requests, is_batch):
        """Abandon a copy on one node, get the rejection from the other, and change the state.

        The abandoned copy races all of that. A delayed copy arrives afterwards.
        """
        premature, enabling = (
            _build_message(tenant, path, f"{number}{role}/first", body, None)
            for role, (path, body) in zip(("premature", "enabling"), requests, strict=True)
        )
        premature.request_logs[0].is_premature = True
        key = f"premature {number}"
        if is_batch:
            message = _build_batch(tenant, [premature, enabling], key)
        else:
            message = premature._replace(key=key)
        with closing(RetryingClient(self.nodes)) as abandoning_caller:
            receive = abandoning_caller.start_request(number, *message.arguments)
            self._send_message(caller, number + 1, message)
            if not is_batch:
                self._send_message(caller, number + 1, enabling)
            message.add_copy_attempts(receive()[0])
        self._send_delayed_copy(caller, number, message)

    def _iter_requests(self):
        """Yield a subject's requests consecutively, so that clients send them concurrently."""
        numbers, premature_subjects = itertools.count(), itertools.cycle(PREMATURE_SUBJECTS)
        while True:
            for is_batch in (False, True):
                tenant = self._random.choice(self.tenants)
                requests = next(premature_subjects)(self._factories[tenant])
                yield self._run_premature_request, next(numbers), tenant, requests, is_batch
            for subject in SUBJECTS:
                tenant, number = self._random.choice(self.tenants), next(numbers)
                for sequence_number, request in enumerate(
                    self._build_variants(tenant, subject, number), number
                ):
                    yield self._run, sequence_number, tenant, *request
            yield from self._iter_grouped_requests(numbers)
            messages = list(self._keyed_messages)
            for message in self._random.sample(messages, min(len(messages), DELAYED_COPIES)):
                yield self._send_delayed_copy, next(numbers), message

    def _iter_grouped_requests(self, numbers):
        """Yield two conflicting batches, then single requests that one node can group."""
        rng = self._random
        tenant, sequence_number = rng.choice(self.tenants), next(numbers)
        subjects = [*GROUPABLE_SUBJECTS * 2, *rng.sample(SUBJECTS, 2)]
        variants = [self._build_variants(tenant, subject, next(numbers)) for subject in subjects]
        for node, key in enumerate([None, f"batch {sequence_number}"], rng.randrange(2)):
            requests = [rng.choice(choices) for choices in variants]
            messages = []
            for index, (path, label, body, own_key) in enumerate(requests):
                if path == "putaways" and not own_key:
                    continue  # Under a new key it would be a second putaway, not a duplicate.
                if not (key or own_key or path == "transactions"):
                    own_key = f"item {sequence_number}/{index}"
                messages.append(_build_message(tenant, path, label, body, own_key))
            yield self._send_message, node, _build_batch(tenant, messages, key)
        node = rng.randrange(2)
        variants += [
            self._build_variants(tenant, build_conflicting_sales, next(numbers))
            for _ in range(CLIENTS)
        ]
        yield from ((self._run, node, tenant, *choices[0]) for choices in variants)

    def _build_variants(self, tenant, subject, number):
        """Return the path, label, body and key of each duplicate and conflicting request."""
        rng = self._random
        first, *conflicting_requests = subject(self._factories[tenant])
        keyed = subject in KEYED_SUBJECTS or rng.random() < 0.5
        variants = [(f"{number}/first", first)] * rng.randint(1, 3)
        for n, request in enumerate(conflicting_requests):
            variants += [(f"{number}/conflict{n}", request)] * rng.randint(0, 2)
        rng.shuffle(variants)
        return [(path, label, body, label if keyed else None) for label, (path, body) in variants]

    def _create_record(self, tenant, table, body, key=None):
        label = f"{bodies.generate_code().lower()}/prop"
        with closing(RetryingClient(self.nodes)) as caller:
            return self._run(caller, 0, tenant, table, label, body, key)[1]["data"]

    def _follow_feeds(self):
        with closing(RetryingClient(self.nodes)) as caller:
            while not self._stop.wait(FEED_POLL_SECONDS):
                self._read_feeds(caller)

    def _read_feeds(self, caller):
        """Read one page of each tenant's feed, and return whether any had new events."""
        has_new_events = False
        for tenant, cursor in self._cursors.items():
            path = f"/v1/events?limit=500&cursor={cursor}"
            _, page = caller.send_with_retries(len(self._feeds[tenant]), tenant, "GET", path)
            assert "data" in page, page
            self._feeds[tenant] += page["data"]
            has_new_events |= bool(page["data"])
            self._cursors[tenant] = page["next_cursor"]
        return has_new_events
