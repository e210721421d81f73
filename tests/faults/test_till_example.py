"""The till that the docs show, run as a process against `oncegate serve`."""

import signal
import subprocess
import sys

import pytest

from tests.faults.proxy import Proxy
from tests.support.nodes import ROOT, ServedNode
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

TILL_COMMAND = [sys.executable, ROOT / "docs/examples/till.py"]


@pytest.mark.databases("sqlite")
def test_each_sale_is_recorded_once_across_sigkill_and_rejections(migrated_settings, tmp_path):
    def run_till(*arguments):
        command, options = [*TILL_COMMAND, node.url, *arguments], {"timeout": TIMEOUT_SECONDS}
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)

    with ServedNode(migrated_settings, "--workers", "1", is_migrated=True) as node:
        client = node.create_tenant()
        # The proxy forwards the request at once, and withholds the response.
        with Proxy(node.url, latency_seconds=TIMEOUT_SECONDS) as proxy:
            command = [*TILL_COMMAND, proxy.url, client.api_key, "A-1", "12.50"]
            with subprocess.Popen(command, cwd=tmp_path) as till:
                try:
                    (sale,) = wait_until(lambda: client.get("/v1/transactions").data)
                finally:
                    till.kill()
        assert till.returncode == -signal.SIGKILL

        assert run_till(client.api_key).stdout == f"A-1 replayed {sale['id']}\n"
        assert client.get_all("/v1/transactions") == [sale]

        # A wrong API key leaves a sale pending. An invalid sale does not block later ones.
        assert "still pending in till.db. 401" in run_till("wrong-key", "A-2", "1,5").stderr
        lines = run_till(client.api_key, "A-3", "3.00").stdout.splitlines()
        assert [line.split()[:2] for line in lines] == [["A-2", "invalid"], ["A-3", "created"]]
        assert len(client.get_all("/v1/transactions")) == 2
