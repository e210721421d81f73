import pytest

from saas.admin.deletion import api, eraser
from tests.saas.admin.lifecycle.support import get_tenant_path
from tests.saas.console.support import ConsoleClient
from tests.support.bodies import create_transaction, generate_code

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture
def admin(node):
    visitor = ConsoleClient(node)
    visitor.sign_in()
    return visitor


def test_the_pages_show_usage_and_offer_downloads(node, admin):
    client = node.create_tenant(slug=f"0-{generate_code()}")
    payments = [create_transaction(client) for _ in range(2)]
    node.publish()
    assert f"{client.slug} 2" in admin.open("/admin/usage").text
    assert f"{client.slug} 0" in admin.open("/admin/usage?from=2020-01-01&to=2020-01-31").text
    assert admin.open("/admin/usage?from=2999-01-01").status == 422
    assert f"{client.slug},{client.tenant_id}," in admin.open("/admin/usage/csv").html
    assert '"usage.xlsx"' in admin.open("/admin/usage/xlsx").headers["Content-Disposition"]
    assert "2 committed changes" in admin.open(f"/admin/tenants/{client.slug}/data").text
    assert payments[1]["id"] in admin.open(f"/admin/tenants/{client.slug}/export").html


def test_retention_is_saved_rejected_and_cleared(node, client, admin):
    overview_path = f"/admin/tenants/{client.slug}"
    for entered_value, status, stored in (("30", 200, 30), ("0", 422, 30), ("", 200, None)):
        page = admin.open(f"{overview_path}/data")
        page = admin.submit(page, f"{overview_path}/retention", event_retention_days=entered_value)
        assert (page.status, page.fields["event_retention_days"]) == (status, entered_value)
        assert node.admin.get(get_tenant_path(client)).data["event_retention_days"] == stored


def test_a_deletion_needs_the_slug_and_shows_its_progress(node, client, admin, monkeypatch):
    monkeypatch.setattr(api, "TIME_BUDGET_SECONDS", 0)
    overview_path = f"/admin/tenants/{client.slug}"
    assert "slug" not in admin.open(f"{overview_path}/data").fields
    node.configure(client, status="suspended", lock_wait_ms=0)
    page = admin.open(f"{overview_path}/data")
    assert admin.submit(page, f"{overview_path}/deletion", slug="another").status == 422
    assert node.admin.get(get_tenant_path(client)).data["status"] == "suspended"

    page = admin.submit(page, f"{overview_path}/deletion", slug=f" {client.slug.upper()} ")
    assert ("0 of 4 rows" in page.text, page.headers["Refresh"]) == (True, "2")
    assert ("Deleting" in page.text, "Active" in page.text) == (True, False)
    list(eraser.resume_due_deletions(node.service))
    assert "The tenant is deleted" in admin.open(page.path).text


def test_a_read_only_admin_is_offered_nothing_that_would_be_rejected(node):
    key = node.admin.post("/v1/admin/keys", {"name": generate_code(), "read_only": True}).data
    visitor, overview_path = (
        ConsoleClient(node),
        f"/admin/tenants/{node.create_tenant(status='suspended').slug}",
    )
    visitor.sign_in(key["admin_key"])
    page = visitor.open(f"{overview_path}/data")
    assert [word for word in ("Save", "Download", "Delete") if word in page.text] == []
    assert visitor.open(f"{overview_path}/export").status == 403
