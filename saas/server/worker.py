"""The background worker. Any number may run, on any nodes."""

import threading
from collections.abc import Callable, Iterator
from functools import partial

from backends.concurrency import throttle_steps
from saas.admin.deletion import eraser
from saas.events import retention
from saas.events.sequencer import Sequencer
from saas.events.watermark import advance_watermark
from saas.log import describe_error, log_event
from saas.server.housekeeping import purge_expired_rows, refresh_statistics
from saas.service import Service
from saas.webhooks.clock import correct_clock_skew
from saas.webhooks.dispatcher import Dispatcher
from saas.webhooks.fanout import FANOUT
from saas.webhooks.sweeper import purge_deleted_endpoints, release_events

MAX_CONNECTIONS = 5
"""The pool size for all of its jobs. Deployments budget for this number."""
FEED_IDLE_SECONDS = 0.2
STATISTICS_IDLE_SECONDS = 1
CLOCK_IDLE_SECONDS = 2
DELETIONS_IDLE_SECONDS = 1
WATERMARK_IDLE_SECONDS = 2
HOUSEKEEPING_IDLE_SECONDS = 30
ERROR_DELAY_SECONDS = 1

type Step = Callable[[], bool | None]


def _run_job_loop(name: str, step: Step, idle_seconds: float, stop: threading.Event) -> None:
    """Call `step` until `stop` is set. Sleep for `idle_seconds` whenever it reports no backlog."""
    while not stop.is_set():
        try:
            if not step():
                stop.wait(idle_seconds)
        except Exception as error:
            log_event("worker_error", job=name, cause=describe_error(error))
            stop.wait(ERROR_DELAY_SECONDS)


def _run_steps(job: Callable[[], Iterator[None]], stop: threading.Event) -> None:
    """Run `job` to completion, or until its first yield after `stop` is set."""
    for _ in throttle_steps(job()):
        if stop.is_set():
            return


def _publish_events(sequencer: Sequencer, dispatcher: Dispatcher, stop: threading.Event) -> None:
    for has_deliveries in sequencer.publish_events():
        if has_deliveries:
            dispatcher.wake()
        if stop.is_set():
            return


def run_worker(service: Service, stop: threading.Event) -> None:
    """Run until `stop` is set and every job has finished its current step."""
    database, dispatcher = service.database, Dispatcher(service)
    publish_events = partial(_publish_events, Sequencer(database, FANOUT), dispatcher, stop)
    purge_events = partial(retention.purge_expired_events, database, release_events)
    resume_deletions = partial(eraser.resume_due_deletions, service)
    jobs: dict[str, tuple[Step, float]] = {
        "feed": (publish_events, FEED_IDLE_SECONDS),
        "watermark": (partial(advance_watermark, database), WATERMARK_IDLE_SECONDS),
        "clock": (partial(correct_clock_skew, database), CLOCK_IDLE_SECONDS),
        "housekeeping": (partial(purge_expired_rows, database), HOUSEKEEPING_IDLE_SECONDS),
        "statistics": (partial(refresh_statistics, database), STATISTICS_IDLE_SECONDS),
        "sweeper": (partial(purge_deleted_endpoints, database), HOUSEKEEPING_IDLE_SECONDS),
        "retention": (partial(_run_steps, purge_events, stop), HOUSEKEEPING_IDLE_SECONDS),
        "deletions": (partial(_run_steps, resume_deletions, stop), DELETIONS_IDLE_SECONDS),
    }
    threads = [
        threading.Thread(target=_run_job_loop, args=(name, *job, stop), name=name)
        for name, job in jobs.items()
    ]
    for thread in threads:
        thread.start()
    try:
        dispatcher.run(stop)
    finally:
        stop.set()  # If the dispatcher failed, the process exits and its supervisor restarts it.
        for thread in threads:
            thread.join()
