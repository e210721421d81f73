import re

import pytest

from tests.saas.console.support import ConsoleClient, end_sessions
from tests.support.bodies import build_transaction, generate_code
from tests.support.clients import ADMIN_KEY, CREATED, Client

pytestmark = pytest.mark.databases("sqlite")


def get_api_keys(node, client):
    return node.admin.get_all(f"/v1/admin/tenants/{client.slug}/keys")


def test_a_key_gets_the_name_scopes_and_expiry_that_were_chosen(node, client, admin):
    form = admin.open(f"/admin/tenants/{client.slug}/keys")
    chosen = {"name": "Till 3", "access": "some", "payments:write": "on"}
    result_page = admin.submit(form, **chosen, expires_at="2999-01-31")
    pos_client = Client(node, re.search("og_[0-9a-f]{64}", result_page.html)[0])
    assert pos_client.post("/v1/transactions", build_transaction()).outcome == CREATED
    assert pos_client.get("/v1/transactions").status == 403
    assert "payments:write Expires 2999-01-31 00:00:00" in admin.open(form.path).text


def test_a_store_key_gets_the_typed_stores_and_only_payments_scopes(node, client, admin):
    form = admin.open(f"/admin/tenants/{client.slug}/keys")
    chosen = {"access": "stores", "payments:read": "on", "events:read": "on"}
    assert admin.submit(form, **chosen, store_codes="s2, s1\r\n\r\n<b>\r\n").status == 201
    assert "payments:read Stores: <B>, S1, S2" in admin.open(form.path).text


def test_store_codes_are_restored_after_signing_in_again(node, client, admin):
    form = admin.open(f"/admin/tenants/{client.slug}/keys")
    end_sessions(node)
    sign_in = admin.submit(form, access="stores", store_codes="S1\n<b>")
    assert ">S1\n&lt;b&gt;</textarea>" in admin.submit(sign_in, key=ADMIN_KEY).html


@pytest.mark.parametrize(
    ("entered_values", "message"),
    [
        ({"access": "some"}, "Select at least one"),
        ({"expires_at": "2020-01-01"}, "in the future"),
        ({"access": "stores", "payments:read": "on"}, "Enter at least one store code"),
        ({"access": "stores", "payments:read": "on", "store_codes": "S1,,S2"}, "Store code 2"),
    ],
)
def test_a_form_that_is_wrong_issues_no_key_and_keeps_its_name(
    node, client, admin, entered_values, message
):
    page = admin.submit(
        admin.open(f"/admin/tenants/{client.slug}/keys"), name="Till 3", **entered_values
    )
    assert (page.status, message in page.text, page.fields["name"]) == (422, True, "Till 3")
    assert len(get_api_keys(node, client)) == 1


def test_the_admin_key_lifecycle(node, client, admin):
    name, form = generate_code(), admin.open("/admin/keys")
    key = re.search("ogadmin_[0-9a-f]{64}", admin.submit(form, name=name).html)[0]
    assert "has that name already" in admin.submit(form, name=name.lower()).text

    support = ConsoleClient(node)
    support.sign_in(key)
    for path in ("/admin/keys", f"/admin/tenants/{client.slug}/keys"):
        page = support.open(path)
        assert [element["action"] for element in page.find("form")] == ["/admin/sign-out"]
        assert support.submit(page, name="Spare", once="1", access="all").status == 403
    assert len(get_api_keys(node, client)) == 1

    key_id = next(
        listed_key["id"]
        for listed_key in node.admin.get_all("/v1/admin/keys")
        if listed_key["name"] == name
    )
    assert "Key revoked" in admin.submit(form, f"/admin/keys/{key_id}/revoke").text
    assert support.open("/admin/keys").path.startswith("/admin/sign-in")
