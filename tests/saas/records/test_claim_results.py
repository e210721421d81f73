import pytest

from saas.values.documents import MAX_DOCUMENT_BYTES
from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import build_owned_claim
from tests.support.clients import REPLAYED, UPDATED
from tests.support.outcomes import KEY_REUSED

MISMATCH = (409, "claim_mismatch")


def create_completion_path(client):
    return f"/v1/claims/{client.post('/v1/claims', build_owned_claim()).id}/complete"


def build_body(result_json):
    return f'{{"result": {result_json}}}'.encode()


def test_a_result_is_returned_with_every_digit_and_character(node, client):
    documents = [
        *("null", "false", "0", '""', "[]", "{}", "12.50", f"{2**70}", f"0.{'123456789' * 5}"),
        '{"a":[1E+30,null],"b":"\\u0000 😀 \' \\" \\\\"}',
        f'"{"é" * (MAX_DOCUMENT_BYTES // 2 - 1)}"',
        "[" * 99 + "]" * 99,
    ]
    for document in documents:
        completed = client.post(create_completion_path(client), build_body(document))
        node.publish()
        events = client.get(f"/v1/events?record_id={completed.id}")
        for response in (completed, client.get(f"/v1/claims/{completed.id}"), events):
            assert f'"result":{document}}}' in response.text


@pytest.mark.databases("sqlite")
def test_only_an_equal_result_is_replayed(node, client):
    path = create_completion_path(client)
    assert client.post(path, build_body('{"a":100,"b":["secret",0]}'), key="k").outcome == UPDATED
    equal_body = build_body('{ "b": ["\\u0073ecret", -0.0], "a": 1.0e2 }')
    assert [client.post(path, equal_body, key=key).outcome for key in ("k", None)] == [REPLAYED] * 2
    for document in (
        "null",
        '{"a":"100","b":["secret",0]}',
        '{"a":100,"b":["secret",false]}',
        '{"a":100,"b":[0,"secret"]}',
        f'{{"a":100.{"0" * 40}1,"b":["secret",0]}}',
    ):
        assert client.post(path, build_body(document), key="k").outcome == KEY_REUSED
        rejected = client.post(path, build_body(document))
        assert (rejected.outcome, rejected.json["fields"]) == (MISMATCH, ["result"])
    assert "secret" not in str(get_audit_details(node, client, rejected))
    assert [event["type"] for event in node.read_events(client)][1:] == ["claim.completed"]


@pytest.mark.databases("sqlite")
def test_an_absent_result_equals_null(client):
    path = create_completion_path(client)
    outcomes = [client.post(path, body).outcome for body in (None, {"result": None}, {"result": 0})]
    assert outcomes == [UPDATED, REPLAYED, MISMATCH]


@pytest.mark.databases("sqlite")
def test_an_invalid_result_is_named(node, client):
    documents = ["NaN", "[-Infinity]", "1e999", "9" * 400, '"\\ud800"', '{"\\ud800":1}']
    documents += [f'"{"é" * (MAX_DOCUMENT_BYTES // 2)}"', str([0] * MAX_DOCUMENT_BYTES)]
    cases = [(build_body(document), "result") for document in documents]
    assert_invalid_fields(node, client, create_completion_path(client), cases)
