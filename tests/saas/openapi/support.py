"""The OpenAPI document, and seeded records for its operations."""

import json
from urllib.parse import urlencode
from uuid import uuid4

from jsonschema import Draft202012Validator

from saas.app import APIS
from saas.openapi.document import build_document
from saas.openapi.examples import FIELD_EXAMPLES
from tests.support.bodies import RECORD_TYPE_CASES, create_transaction
from tests.support.clients import Client

DOCUMENT = json.loads(json.dumps(build_document(APIS)))
OPERATIONS = {
    operation["operationId"]: operation | {"method": method.upper(), "path": path}
    for path, methods in DOCUMENT["paths"].items()
    for method, operation in methods.items()
}


def extract_examples(content):
    """Return the `example` and `examples` of `content` as OpenAPI example objects."""
    single_example = [{"value": content["example"]}] if "example" in content else []
    return single_example + list(content.get("examples", {}).values())


def get_request_examples(name):
    body = OPERATIONS[name].get("requestBody")
    return extract_examples(body["content"]["application/json"]) if body else [{"value": None}]


def get_first_example(name):
    return get_request_examples(name)[0]["value"]


def validate_schema(value, schema):
    Draft202012Validator(schema | {"components": DOCUMENT["components"]}).validate(value)


def check_response(described, response):
    """Assert that the body and headers match `described`, with no undocumented header."""
    kind = response.headers["Content-Type"].partition(";")[0]
    content = described["content"][kind]
    validate_schema(response.json if kind.endswith("json") else response.text, content["schema"])
    headers = DOCUMENT["components"]["headers"]
    required = {name for name in described["headers"] if headers[name]["required"]}
    sent = set(response.headers.keys()) - {"Content-Type", "Content-Length"}
    assert required <= sent <= set(described["headers"])


class SeededTenant:
    """A new tenant with one record of each kind."""

    def __init__(self, node):
        self.node = node
        self.client = client = node.create_tenant()
        webhook = client.post("/v1/webhooks", {"url": "https://stage.invalid/"}).id
        self.ids = {
            create.table: client.post(create.path, create.body(client), key=create.table).id
            for create in RECORD_TYPE_CASES
        }
        self.ids |= {
            "webhooks": webhook,
            "transactions": create_transaction(client, status="pending")["id"],
            "admin": node.admin.get(f"/v1/admin/tenants/{client.slug}/keys").data[0]["id"],
        }
        self.note_id = client.post(f"/v1/repairs/{self.ids['repairs']}/notes", {"text": "Hm."}).id
        self.paid = create_transaction(client)
        node.publish()
        self.delivery_id = client.get(f"/v1/webhooks/{webhook}/deliveries").data[0]["id"]

    def get_caller(self, operation):
        scheme_names = [name for requirement in operation["security"] for name in requirement]
        callers = {"tenant": self.client, "admin": self.node.admin}
        return callers[scheme_names[0]] if scheme_names else Client(self.node, None)

    def get_path_parameters(self, operation):
        path = operation["path"]
        record_id = self.ids.get(path.removeprefix("/v1/").split("/")[0])
        values = {"id": record_id, "slug": self.client.slug, "delivery_id": self.delivery_id}
        values["note_id"] = self.note_id
        if path == "/v1/admin/keys/{id}":
            values["id"] = self.node.admin.post("/v1/admin/keys", {"name": uuid4().hex}).id
        return {name: value for name, value in values.items() if f"{{{name}}}" in path}

    def with_real_ids(self, body):
        if not isinstance(body, dict):
            return body
        real_ids = {
            "receipt_id": self.ids["receipts"],
            "line_id": f"{self.ids['receipts']}-000",
            "transaction_id": self.paid["id"],
        }
        real_ids = {name: value for name, value in real_ids.items() if body.get(name)}
        if isinstance(body.get("items"), list) and FIELD_EXAMPLES["id"] in str(body["items"]):
            real_ids["items"] = list(map(self.with_real_ids, body["items"]))
        return body | real_ids if real_ids else body

    def prepare_for(self, name):
        """Create the records that the example of operation `name` depends on."""
        if name == "create_putaway":
            self.send("create_receipt", get_first_example("create_receipt"))
        if name == "create_refund":
            self.send("create_transaction", get_first_example("create_transaction"))
        if name in ("delete_tenant", "get_deletion"):
            # Rejected if the deletion has already begun, which is harmless.
            suspension = {"status": "suspended", "lock_wait_ms": 60_000}
            self.node.admin.patch(f"/v1/admin/tenants/{self.client.slug}", suspension)
        if name == "extend_claim":
            body = {"scope": "seat", "key": uuid4().hex, "lease_seconds": 60}
            self.ids["claims"] = self.send("create_claim", body, key=body["key"]).id
        if name == "get_deletion":
            self.send("delete_tenant")
        if name == "create_movement":
            self.ids["receipts"] = self.send(
                "create_receipt", get_first_example("create_receipt")
            ).id
            self.send("create_putaway", get_first_example("create_putaway"))

    def send(self, name, body=None, *, caller=None, query=(), **options):
        """Call operation `name`, check the response against the document, and return it."""
        operation = OPERATIONS[name]
        path = operation["path"].format(**self.get_path_parameters(operation))
        required = [
            parameter for parameter in operation.get("parameters", ()) if "example" in parameter
        ]
        query = {parameter["name"]: parameter["example"] for parameter in required} | dict(query)
        path += f"?{urlencode(query)}" if query else ""
        caller = caller or self.get_caller(operation)
        response = caller.request(operation["method"], path, self.with_real_ids(body), **options)
        check_response(operation["responses"][str(response.status)], response)
        return response
