"""An HTTP client for the console, and helpers that seed its statistics."""

import re
from html.parser import HTMLParser

from backends import Resource
from backends.sql import Statement
from backends.sql.ids import generate_id, get_time_ms
from saas.admin.stats.batches import StatsBatch, store_batch
from saas.admin.stats.models import MINUTE_MS, STAT_COLUMNS
from saas.console.tokens import console_tokens
from saas.http.exports.xlsx_format import CONTENT_TYPE as XLSX
from tests.support.clients import ADMIN_KEY
from tests.support.race_helpers import hold_locks


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.status, self.headers = response.status_code, response.headers
        self.html = "" if response.mimetype == XLSX else response.text
        self.path = response.request.full_path.rstrip("?")
        self.elements, self.fields, self._words = [], {}, []
        self.forms, self._form = {}, {}
        """The fields of each form, by its action."""
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.elements.append((tag, attributes))
        if tag == "form":
            self._form = self.forms[attributes.get("action", self.path)] = {}
        unchosen = attributes.get("type") in ("radio", "checkbox") and "checked" not in attributes
        if tag == "input" and "name" in attributes and not unchosen:
            name = attributes["name"]
            self.fields[name] = self._form[name] = attributes.get("value", "")

    def handle_data(self, data):
        self._words.append(data)

    def find(self, tag, **expected):
        return [
            attributes
            for name, attributes in self.elements
            if name == tag and expected.items() <= attributes.items()
        ]


class ConsoleClient:
    def __init__(self, node):
        self.client = node.app.test_client()

    def open(self, path, **options):
        with self.client.open(path, **{"follow_redirects": True} | options) as response:
            return Page(response)

    def submit(self, page, action=None, /, **entered_values):
        """Post the page's fields, overridden by the keyword arguments."""
        action = action or page.path
        data = page.fields | page.forms.get(action, {}) | entered_values
        return self.open(action, method="POST", data=data)

    def sign_in(self, key=ADMIN_KEY):
        return self.submit(self.open("/admin/sign-in"), key=key)

    @property
    def is_signed_in(self):
        return self.open("/admin/new-tenant").path == "/admin/new-tenant"

    @property
    def token(self):
        return self.client.get_cookie("oncegate_session", path="/admin").value

    def with_token(self, token):
        self.client.set_cookie("oncegate_session", token, path="/admin")
        return self


def get_route_paths(node, client, method):
    """Return each console path that accepts `method`, except static files."""
    key_id = node.admin.get(f"/v1/admin/tenants/{client.slug}/keys").data[0]["id"]
    values = {"slug": client.slug, "key_id": key_id, "status": "suspended", "_": "nowhere"}
    paths = [
        re.sub(r"<(?:[^>]*:)?(\w+)>", lambda part: values[part[1]], rule.rule)
        for rule in node.app.url_map.iter_rules()
        if rule.endpoint.startswith(("console.views", "console.access")) and method in rule.methods
    ]
    assert len(paths) >= 8
    return paths


def get_page_paths(node, client):
    downloads = ("/admin/usage/csv", "/admin/usage/xlsx", f"/admin/tenants/{client.slug}/export")
    return [path for path in get_route_paths(node, client, "GET") if path not in downloads]


def end_sessions(node):
    lapse = console_tokens.update().values(expires_ms=console_tokens.c.expires_ms - 12 * 3600_001)
    node.service.database.write(None, Statement(lapse)())


def build_stats_row(client, ago=0, strategy="applock", **statistics):
    """Return a `stats_minutes` row for the minute that was `ago` minutes ago."""
    minute_ms = (get_time_ms() // MINUTE_MS - ago) * MINUTE_MS
    key = {"tenant_id": client.tenant_id, "minute_ms": minute_ms, "strategy": strategy}
    return key | dict.fromkeys(STAT_COLUMNS, 0) | statistics


def store_stats_rows(node, *rows):
    store_batch(node.service.database, StatsBatch(generate_id(), 1, list(rows)))


def get_stats(node, client, query=""):
    return node.admin.get(f"/v1/admin/tenants/{client.slug}/stats{query}").data


def lock_asset(node, client, asset_code):
    """Hold the applock on `asset_code`, as a blocked request would."""
    return hold_locks(node, "applock", client.tenant_id, [Resource("asset", asset_code)])
