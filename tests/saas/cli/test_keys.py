import json

import pytest

from tests.saas.cli.test_commands import invoke_cli
from tests.support.bodies import generate_code
from tests.support.clients import Client

pytestmark = pytest.mark.databases("sqlite")


def run_json_command(node, *arguments):
    result = invoke_cli(node.settings, *arguments, "--json")
    assert result.exit_code == 0, result.output
    node.service.key_cache.invalidate()
    return json.loads(result.stdout)


def test_scopes_can_be_repeated_or_listed(node, client):
    scopes = ["--scope", "claims:read", "--scopes", "payments:write, repairs:read"]
    key = run_json_command(node, "tenant", "issue-key", client.slug, "--name", "Till 3", *scopes)
    assert key["scopes"] == ["repairs:read", "payments:write", "claims:read"]
    assert run_json_command(node, "tenant", "audit", client.slug)[0]["actor"]["id"] == "cli"


def test_store_codes_can_be_repeated_or_listed(node, client):
    options = ["--store-code", "s3", "--store-codes", 's1, "Paris, Nord"']
    key = run_json_command(node, "tenant", "issue-key", client.slug, *options)
    assert key["store_codes"] == ["PARIS, NORD", "S1", "S3"]
    assert "S1, S3" in invoke_cli(node.settings, "tenant", "keys", client.slug).stdout


@pytest.mark.parametrize("option", ["--scope", "--store-code"])
def test_an_empty_option_as_from_an_unset_variable_issues_no_key(node, client, option):
    result = invoke_cli(node.settings, "tenant", "issue-key", client.slug, option, "")
    assert (result.exit_code, node.count(client, "api_keys")) == (1, 1)


def test_an_admin_key_is_issued_listed_and_revoked_by_name(node):
    name = generate_code()
    prometheus = Client(
        node, run_json_command(node, "admin-key", "issue", name, "--read-only")["admin_key"]
    )
    assert prometheus.get("/metrics").status == 200
    newest = run_json_command(node, "admin-key", "list")[0]
    assert (newest["name"], newest["read_only"]) == (name, True)
    run_json_command(node, "admin-key", "revoke", name)
    assert prometheus.get("/metrics").status == 401


def test_a_key_without_limits_shows_that_it_has_all_scopes(node, client):
    for command in ("issue-key", "keys"):
        assert "all" in invoke_cli(node.settings, "tenant", command, client.slug).stdout.split()
