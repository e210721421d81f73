"""A tenant's keys, and named admin keys."""

from flask import Response, request, url_for

from backends.sql import Row
from backends.sql.ids import get_time_ms
from saas.admin.keys import api as keys_api
from saas.admin.keys.schemas import MAX_STORE_CODES, split_store_codes
from saas.console.links import get_query_params
from saas.console.pages import build_redirect, render_form_page, render_page
from saas.console.views.calls import call_admin_api, create_once, get_tenant, routes
from saas.errors import Problem, build_validation_problem
from saas.values.times import format_timestamp
from tenants.callers import AREAS, SCOPES, STORE_SCOPES


@routes.get("/tenants/<slug>/keys")
def show_keys(slug: str, problem: Problem | None = None) -> Response:
    return render_form_page(
        "keys.html",
        problem,
        tenant=get_tenant(slug),
        page=call_admin_api(keys_api.list_keys, get_query_params("cursor"), slug=slug),
        form_values=request.form,
        areas=AREAS,
        max_store_codes=MAX_STORE_CODES,
        now=format_timestamp(get_time_ms()),
    )


def _parse_key_form() -> Row:
    form, key_fields = request.form, dict[str, object](name=request.form.get("name"))
    access, errors = form.get("access"), {}
    if access == "stores":
        key_fields["store_codes"] = split_store_codes(form.get("store_codes", "").strip())
        if not key_fields["store_codes"]:
            errors["store_codes"] = ["Enter at least one store code."]
    if access != "all":
        # The form submits its hidden checkboxes too.
        visible_scopes = STORE_SCOPES if access == "stores" else SCOPES
        key_fields["scopes"] = [scope for scope in visible_scopes if scope in form]
        if not key_fields["scopes"]:
            errors["scopes"] = ["Select at least one scope, or choose Everything."]
    if errors:
        raise build_validation_problem(errors)
    if day := form.get("expires_at"):
        key_fields["expires_at"] = f"{day}T00:00:00Z"
    return key_fields


@routes.post("/tenants/<slug>/keys")
def issue_key(slug: str) -> Response:
    try:
        secret = create_once(keys_api.issue_key, _parse_key_form(), slug=slug)["api_key"]
    except Problem as problem:
        return show_keys(slug, problem)
    return render_page("new_key.html", 201, tenant=get_tenant(slug), key=secret, first=False)


@routes.post("/tenants/<slug>/keys/<key_id>/revoke")
def revoke_key(slug: str, key_id: str) -> Response:
    call_admin_api(keys_api.revoke_key, {}, slug=slug, id=key_id)
    return build_redirect(url_for(".show_keys", slug=slug), "revoked")


@routes.get("/keys")
def show_admin_keys(problem: Problem | None = None) -> Response:
    key_page = call_admin_api(keys_api.list_admin_keys, get_query_params("cursor"))
    return render_form_page("admin_keys.html", problem, page=key_page, form_values=request.form)


@routes.post("/keys")
def issue_admin_key() -> Response:
    params = {"name": request.form["name"], "read_only": request.form.get("access") != "all"}
    try:
        key = create_once(keys_api.issue_admin_key, params)
    except Problem as problem:
        return show_admin_keys(problem)
    return render_page("new_admin_key.html", 201, key=key)


@routes.post("/keys/<key_id>/revoke")
def revoke_admin_key(key_id: str) -> Response:
    call_admin_api(keys_api.revoke_admin_key, {}, id=key_id)
    return build_redirect(url_for(".show_admin_keys"), "revoked")
