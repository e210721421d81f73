"""Helpers that stop a sequencer between its reads and its commit."""

from concurrent.futures import Future

from saas.webhooks.fanout import build_delivery_writes
from tests.support.race_helpers import PausedCommit
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background


def build_paused_writer(concurrent_action):
    """Return a `Fanout.build_writes` whose first call waits for `concurrent_action`."""
    pending = [concurrent_action]

    def build_writes(transaction, publications):
        if pending:
            run_in_background(pending.pop()).result(TIMEOUT_SECONDS)
        return build_delivery_writes(transaction, publications)

    return build_writes


def pause_publishing_commit(monkeypatch, node):
    """Publish in the background. Return its future, and its `PausedCommit` once that is reached."""
    paused = Future()
    build_writes = build_paused_writer(lambda: paused.set_result(PausedCommit(monkeypatch, node)))
    publishing = run_in_background(node.publish, build_writes=build_writes)
    paused.result(TIMEOUT_SECONDS).wait()
    return publishing, paused.result()
