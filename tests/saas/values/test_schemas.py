"""The schemas' fast paths give the same results as marshmallow's own loops."""

import orjson
import pytest
from marshmallow import Schema, ValidationError, fields

from saas.app import APIS
from saas.events.api import EventSchema
from saas.values.schemas import InputSchema, OutputSchema
from saas.webhooks import addresses
from tests.saas.http.test_bad_input import INVALID_VALUES, iter_value_setters
from tests.saas.openapi.support import OPERATIONS, SeededTenant, get_first_example
from tests.support.bodies import build_item, build_movement, build_putaway, create_stock
from tests.support.nodes import LocalNode

COMMON_VALUES = [None, "", " ", "a", " Ａ-1 ", "all", "2", 2, 0, {}, [], {"a": "b"}]


def find_schema_classes(base):
    """Return all subclasses of `base`, except those that tests define."""
    direct = {
        schema_class
        for schema_class in base.__subclasses__()
        if not schema_class.__module__.startswith("tests.")
    }
    return direct.union(*map(find_schema_classes, direct))


def find_untested_schemas(base, tested):
    return {
        schema_class
        for schema_class in find_schema_classes(base)
        if not any(issubclass(tested_class, schema_class) for tested_class in tested)
    }


def load_or_get_errors(schema, body):
    try:
        return repr(schema.load(body))
    except ValidationError as error:
        return error.messages


def test_every_input_schema_loads_and_rejects_as_marshmallow_does(monkeypatch):
    endpoints = [
        endpoint
        for api in APIS
        for endpoint in api.endpoints
        if isinstance(endpoint.request_schema, InputSchema)
    ]
    schemas = {endpoint.name: endpoint.request_schema for endpoint in endpoints}
    examples = [(endpoint.request_schema, endpoint.example) for endpoint in endpoints]
    examples.append((schemas["create_putaway"], build_putaway("0" * 32 + "-000")))
    examples.append(
        (schemas["create_movement"], build_movement("count", build_item(1, expected_quantity=0)))
    )
    cases = []
    for schema, example in examples:
        bodies = [example, example | {"unknown": 1}]
        bodies += [{k: v for k, v in example.items() if k != name} for name in example]
        field_names = [field.data_key or name for name, field in schema.fields.items()]
        for set_value in iter_value_setters(dict.fromkeys(field_names) | example):
            bodies += map(set_value, [*COMMON_VALUES, *INVALID_VALUES])
        cases += [(schema, body) for body in bodies]
    actual, tested = [load_or_get_errors(*case) for case in cases], set()

    def deserialize_with_marshmallow(self, data, **options):
        tested.add(type(self))
        return Schema._deserialize(self, data, **options)

    monkeypatch.setattr(InputSchema, "_deserialize", deserialize_with_marshmallow)
    for case, result in zip(cases, actual, strict=True):
        assert result == load_or_get_errors(*case), case
    assert sum(isinstance(value, str) for value in actual) > 200
    assert find_untested_schemas(InputSchema, tested) == set()


def get_deletion_sort_key(name):
    """Sort deletions last, as the other operations need what they delete."""
    return name in ("delete_tenant", "get_deletion"), OPERATIONS[name]["method"] == "DELETE"


@pytest.mark.databases("sqlite")
def test_every_output_schema_serializes_as_marshmallow_does(migrated_settings, monkeypatch):
    fast_serialize, outputs = OutputSchema._serialize, []

    def serialize_both_ways(self, obj, *, many=False):
        expected = Schema._serialize(self, obj, many=many)
        actual = fast_serialize(self, obj, many=many)
        outputs.append((type(self), orjson.dumps(actual), orjson.dumps(expected)))
        return expected

    monkeypatch.setattr(OutputSchema, "_serialize", serialize_both_ways)
    monkeypatch.setattr(
        addresses, "resolve_host", lambda host: ["127.0.0.1"]
    )  # No worker runs here.
    with LocalNode(
        migrated_settings | {"ONCEGATE_WEBHOOK_ALLOWED_NETWORKS": "127.0.0.1/32"}
    ) as node:
        seeded_tenant = SeededTenant(node)
        create_stock(seeded_tenant.client, 5)
        today = seeded_tenant.paid["created_at"][:10]
        assert seeded_tenant.client.get(f"/v1/totals?from={today}&to={today}").data
        node.publish()
        assert node.admin.get(f"/v1/admin/usage?from={today}&to={today}").data
        seeded_tenant.client.post(
            "/v1/refunds",
            {"refund_number": 1, "transaction_id": seeded_tenant.paid["id"], "amount": 1},
        )
        for name in sorted(OPERATIONS, key=get_deletion_sort_key):
            seeded_tenant.prepare_for(name)
            seeded_tenant.send(name, get_first_example(name))
    assert [output for output in outputs if output[1] != output[2]] == []
    assert find_untested_schemas(OutputSchema, {output[0] for output in outputs}) == {
        EventSchema
    }  # Only in OpenAPI.


class DoublingField(fields.Integer):
    def serialize(self, attr, obj, *arguments, **options):
        return 2 * obj[attr]


@pytest.mark.parametrize(
    "field",
    [
        fields.String(),
        fields.String(data_key="other"),
        fields.String(attribute="inner.value"),
        fields.String(attribute="absent", dump_default="usual"),
        fields.Integer(as_string=True),
        fields.Function(lambda obj: obj["inner"]),
        DoublingField(),
    ],
    ids=range(7),
)
def test_an_output_field_keeps_its_options(field):
    record = {"value": 7, "inner": {"value": "x"}}
    actual, expected = (base.from_dict({"value": field})() for base in (OutputSchema, Schema))
    assert actual.dump(record) == expected.dump(record)
