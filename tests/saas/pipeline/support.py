"""Sends single requests that are certain to form a group."""

from concurrent.futures import wait

from saas.admission import fair_queue
from saas.pipeline import group_commit
from tests.saas.http.batch.support import build_request, send_single_request
from tests.support.bodies import build_receipt
from tests.support.clients import CREATED
from tests.support.race_helpers import PausedCommit
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until


class PendingGroup:
    """Pauses one of the tenant's commits, so that later writes of its kind wait in one group."""

    def __init__(self, monkeypatch, client, first_request=None, group_kind=""):
        for limit in ("MAX_WAIT_SECONDS", "BLOCKED_SECONDS"):
            monkeypatch.setattr(group_commit, limit, TIMEOUT_SECONDS)
        monkeypatch.setattr(group_commit, "MAX_IN_FLIGHT", 1)
        for limit in ("MAX_COST_SECONDS", "MAX_SHARED_COST_SECONDS"):
            monkeypatch.setattr(
                fair_queue, limit, TIMEOUT_SECONDS
            )  # Or admission would queue some.
        self._client, self._sent = client, []
        self._groups = client.node.service.batcher._group_commits[client.tenant_id, group_kind]
        self._paused = PausedCommit(monkeypatch, client.node)
        first_request = first_request or build_request("receipts", build_receipt())
        self._first = run_in_background(send_single_request, client, first_request)
        self._paused.wait()

    def join(self, *requests):
        """Send each request, and wait until it is in the open group."""
        for request in requests:
            name = self.send(request)
            wait_until(
                lambda name=name: name in self._get_group_request_ids() or self._sent[-1].done()
            )
            assert not self._sent[-1].done(), self._sent[-1].result().text
        return self

    def queue(self, request):
        """Send a request that shares a resource with the group, and so waits for its mutex."""
        self.send(request)
        queue = self._client.node.service.admission.fair_queue
        mutex = queue.activate_flow(self._client.tenant_id).mutex
        wait_until(lambda: any(mutex.wait_queues.copy().values()))
        return self

    def send(self, request):
        name = f"member-{len(self._sent)}"
        self._sent.append(
            run_in_background(send_single_request, self._client, request, **{"X-Request-ID": name})
        )
        return name

    def _get_group_request_ids(self):
        group = self._groups._open_group
        return [job.metrics.request_id for job in group.jobs] if group else []

    def release(self):
        """Resume the paused commit. Return a future of each response."""
        self._paused.commit()
        assert self._first.result().outcome == CREATED
        return self._sent

    def get_responses(self):
        assert not wait(self.release(), TIMEOUT_SECONDS).not_done
        return [future.result() for future in self._sent]
