"""Bad input gets a 4xx that names the cause, and writes nothing."""

import gzip
import json
import zlib
from urllib.parse import urlencode

import pytest
import requests

from saas.app import APIS
from tests.support.bodies import build_repair, build_transaction
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.nodes import ServedNode

pytestmark = pytest.mark.databases("postgresql", "mssql")

MIB = 1024 * 1024
INVALID_VALUES = [
    "a\0b",
    "a\ud800",
    "x" * 5000,
    -(10**300),
    1.5e300,
    True,
    [0],
    [[]],
    {"\ud800\0": {}},
]


def build_body_with_amount(raw):
    return json.dumps(build_transaction(amount="X")).replace('"X"', raw).encode()


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{'a': 1}", 400, "line 1, column 2"),
        (b'{"a": 1} x', 400, "Extra data"),
        (b'{"a": "\xff"}', 400, "not valid UTF-8"),
        (b'{"a": "\0"}', 400, "control character"),
        (b'{"a": 1, "a": 2}', 400, "'a' is given twice"),
        (b"[" * 200_000, 400, "nested too deeply"),
        (b'{"a":' * 100_000, 400, "nested too deeply"),
        (build_body_with_amount("NaN"), 422, "amount: Must be a number"),
        (build_body_with_amount("-Infinity"), 422, "amount: Must be a number"),
        (build_body_with_amount("9" * 500_000), 400, "too many digits"),
        (build_body_with_amount("1e99999999999999999999999"), 400, "too many digits"),
        (build_body_with_amount("1e999999"), 422, "amount: Must be below"),
        (build_body_with_amount("0." + "1" * 500_000), 422, "amount: USD has 2 decimals"),
        (b"", 422, "store_code: Required"),
        (b"[]", 422, "store_code: Required"),
        (b"[1]", 422, "The body: Must be a JSON object"),
        (b"store_code=S1&amount=1", 400, "is a form (name=value). Send a JSON object"),
        (b"metadata%5Ba%5D=1", 400, "is a form"),
        (b"%7B%22a%22%3A1%7D", 400, "is URL-encoded. Send a JSON object"),
        (b"--x\r\nContent-Disposition: form-data", 400, "multipart form"),
        (b"<sale/>", 400, "is XML"),
        (gzip.compress(b"{}", mtime=0), 400, "no Content-Encoding"),
        (b"null", 422, "The body: Must be a JSON object"),
        (build_transaction(colour="red"), 422, "colour: Unknown field"),
        (build_transaction() | {"\ud800": 1}, 422, "Unknown field"),
        (build_transaction(store_code=None), 422, "store_code: Required"),
        (build_transaction(metadata={"a": 1}), 422, "metadata.a: Must be a string"),
        (build_transaction(metadata={str(n): "" for n in range(51)}), 422, "up to 50"),
        (b" " * (MIB + 1), 413, "1,048,576 bytes"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_bad_bodies(client, body, status, cause):
    rejected = client.post("/v1/transactions", body)
    assert (rejected.status, rejected.json["result"]) == (status, "invalid")
    assert cause in rejected.json["detail"]
    assert client.get_all("/v1/transactions") == []


def iter_value_setters(value):
    """Yield, for each node of `value`, a function that returns a copy with that node replaced."""
    if isinstance(value, list):
        yield from (
            lambda new, set_value=set_value: [set_value(new)]
            for set_value in iter_value_setters(value[0])
        )
    if isinstance(value, dict):
        for name in value:
            yield from (
                lambda new, setter=setter, n=name: value | {n: setter(new)}
                for setter in iter_value_setters(value[name])
            )
    yield lambda new: new


def build_full_body(endpoint):
    """Return the example with every field, except a claim's `result`, which may be any JSON."""
    body = dict.fromkeys(endpoint.request_schema.fields) | endpoint.example
    return {name: value for name, value in body.items() if name != "result"}


def test_invalid_values_in_every_field_of_every_write(node, client):
    ids = {"<id>": "0" * 32, "<slug>": client.slug, "<delivery_id>": "0" * 32}
    case_count = 0
    for endpoint in (
        endpoint
        for api in APIS
        for endpoint in api.endpoints
        if endpoint.example and not endpoint.is_batch
    ):
        caller, path = node.admin if "/admin/" in endpoint.path else client, endpoint.path
        for name, value in ids.items():
            path = path.replace(name, value)
        every_field = build_full_body(endpoint)
        for set_value in iter_value_setters(every_field):
            for value in (
                value for value in INVALID_VALUES if repr(set_value(value)) != repr(every_field)
            ):
                response = caller.request(endpoint.method, path, set_value(value))
                assert response.status == 422, (path, set_value(value), response.text)
                case_count += 1
    assert case_count > 300
    assert node.read_events(client) == []


@pytest.mark.parametrize(
    "value", ["%00", "%ED%A0%80%00a", "", "%20", "9" * 1000, "a&{}=b"], ids=lambda v: ascii(v)[:20]
)
def test_invalid_values_in_every_filter_of_every_list(node, client, value):
    lists = [
        endpoint
        for api in APIS
        for endpoint in api.endpoints
        if endpoint.is_paginated and "<id>" not in endpoint.path
    ]
    assert len(lists) >= 10
    for endpoint in lists:
        caller = node.admin if "/admin/" in endpoint.path else client
        path = endpoint.path.replace("<slug>", client.slug)
        names = [field.data_key or name for name, field in endpoint.request_schema.fields.items()]
        for name in (*names, "unknown"):
            required = urlencode({k: v for k, v in (endpoint.example or {}).items() if k != name})
            rejected = caller.get(f"{path}?{name}={value.format(name)}&{required}")
            assert (rejected.status, list(rejected.json["errors"])) == (422, [name]), path


@pytest.mark.parametrize("bad_id", ["1", "%00", "%ff", "'--", "0" * 32, "f" * 3000], ids=len)
def test_a_bad_id_is_not_found(node, client, bad_id):
    assert client.get(f"/v1/repairs/{bad_id}").outcome == (404, "not_found")
    assert client.post(f"/v1/putaways/{bad_id}/reverse").outcome == (404, "not_found")
    assert node.admin.get(f"/v1/admin/tenants/{bad_id}").outcome == (404, "not_found")


def test_a_write_takes_no_query(client):
    assert client.post("/v1/transactions?dry_run=true", build_transaction()).status == 422


def test_an_error_response_stays_small(client):
    rejected = client.post("/v1/transactions", {f"field{n}": 0 for n in range(50_000)})
    assert (rejected.status, len(rejected.json["errors"])) == (422, 100)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_bodies_as_windows_tools_save_them(client, encoding):
    text = json.dumps(build_transaction(store_code="店"), indent=2, ensure_ascii=False)
    created = client.post("/v1/transactions", text.replace("\n", "\r\n").encode(encoding))
    assert created.data["store_code"] == "店"


def test_phps_empty_map_is_an_empty_object(client):
    body = build_transaction()
    created = client.post("/v1/transactions", body | {"metadata": []})
    assert (created.outcome, created.data["metadata"]) == (CREATED, {})
    assert client.post("/v1/transactions", body).outcome == REPLAYED
    path = f"/v1/repairs/{client.post('/v1/repairs', build_repair()).id}"
    assert client.patch(path, []).outcome == REPLAYED
    assert client.post(f"{path}/complete", []).outcome == UPDATED


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("X-GZIP", gzip.compress), ("deflate", zlib.compress)],
)
def test_a_compressed_body_is_read_up_to_the_limit_on_what_it_expands_to(
    client, encoding, compress
):
    def post_body(body):
        return client.post("/v1/transactions", body, headers={"Content-Encoding": encoding})

    plain = json.dumps(build_transaction()).encode()
    assert post_body(compress(plain.ljust(MIB + 1))).outcome == (413, "body_too_large")
    for broken in (plain, compress(plain)[:-3], compress(plain) * 2):
        assert post_body(broken).outcome == (400, "bad_request")
    assert post_body(compress(plain.ljust(MIB))).outcome == CREATED
    assert client.post("/v1/transactions", plain).outcome == REPLAYED


def test_another_content_encoding_is_named_unless_the_body_is_plain_json(client):
    rejected = client.post("/v1/transactions", b"\x8b\x03\x80", headers={"Content-Encoding": "br"})
    assert (rejected.status, "Content-Encoding 'br'" in rejected.json["detail"]) == (400, True)
    mislabelled = {"Content-Encoding": "UTF-8"}
    assert (
        client.post("/v1/transactions", build_transaction(), headers=mislabelled).outcome == CREATED
    )


@pytest.mark.databases("sqlite")
def test_the_size_limit_holds_for_chunked_bodies(migrated_settings):
    with ServedNode(migrated_settings, "--workers", "1", is_migrated=True) as served:
        client = served.create_tenant()
        headers = {"Authorization": f"Bearer {client.api_key}"}
        for size, status in ((MIB + 1, 413), (MIB, CREATED[0])):
            # Cut at the limit, the longer one would still parse.
            chunks = iter([json.dumps(build_transaction()).encode().ljust(size)])
            response = requests.post(f"{served.url}/v1/transactions", chunks, headers=headers)
            assert response.status_code == status
        assert len(client.get_all("/v1/transactions")) == 1


def test_a_body_full_of_unknown_fields_is_read_only_as_far_as_its_errors_are_named(client):
    line = {"sku": "A", "quantity": 1} | dict.fromkeys(map(str, range(100)), 0)
    errors = client.post("/v1/receipts", {"receipt_number": 1, "lines": [line] * 1000}).json[
        "errors"
    ]
    assert list(errors["lines"]) == list(map(str, range(100)))
    assert errors["lines"]["99"] == {name: ["Unknown field."] for name in "01234"}
