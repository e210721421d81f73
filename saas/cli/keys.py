"""The commands for tenants' keys, and `oncegate admin-key`."""

from typing import Any

import click

from saas.admin.keys import api
from saas.admin.keys.schemas import split_store_codes
from saas.cli.calls import call_and_print, list_and_print, slug_argument
from saas.cli.support import create_cli_metrics, json_option, open_service, print_record

_TIMESTAMP_COLUMNS = ("created_at", "last_used_at", "revoked_at")


@click.command()
@slug_argument
@json_option
def keys(slug: str, as_json: bool) -> None:
    """List a tenant's keys."""
    columns = ("id", "name", "hint", "scopes", "store_codes", *_TIMESTAMP_COLUMNS, "expires_at")
    list_and_print(api.list_keys, columns, {}, as_json, slug=slug)


@click.command("issue-key")
@slug_argument
@click.option("--name", help="Events and audit entries show it.")
@click.option(
    "--scope",
    "--scopes",
    "scopes",
    multiple=True,
    metavar="AREA:read|write",
    help="Repeatable, or comma-separated.  [default: all]",
)
@click.option(
    "--store-code",
    "--store-codes",
    "store_codes",
    multiple=True,
    metavar="CODE",
    help="Restricts the key to a store's payments. Repeatable, or comma-separated.",
)
@click.option("--expires-at", metavar="TIME", help="Such as 2027-01-31T09:30:00Z.")
@json_option
def issue_key(
    slug: str, scopes: tuple[str, ...], store_codes: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Issue another key, and show it once."""
    options["scopes"] = ",".join(scopes).split(",") if scopes else None
    options["store_codes"] = split_store_codes(",".join(store_codes)) if store_codes else None
    call_and_print(api.issue_key, options, as_json, slug=slug)


@click.command("revoke-key")
@slug_argument
@click.argument("key_id")
@json_option
def revoke_key(slug: str, key_id: str, as_json: bool) -> None:
    """Revoke a key, by the id that `keys` shows."""
    call_and_print(api.revoke_key, {}, as_json, slug=slug, id=key_id)


@click.group("admin-key")
def admin_key() -> None:
    """Manage named admin keys, and the main one."""


@admin_key.command()
@click.argument("name")
@click.option("--read-only", is_flag=True, help="For support staff and Prometheus.")
@json_option
def issue(as_json: bool, **options: Any) -> None:
    """Issue an admin key to a person or a program, and show it once."""
    call_and_print(api.issue_admin_key, options, as_json)


@admin_key.command("list")
@json_option
def list_admin_keys(as_json: bool) -> None:
    """List the named admin keys."""
    columns = ("id", "name", "hint", "read_only", *_TIMESTAMP_COLUMNS)
    list_and_print(api.list_admin_keys, columns, {}, as_json)


@admin_key.command()
@click.argument("name_or_id")
@json_option
def revoke(name_or_id: str, as_json: bool) -> None:
    """Revoke a named admin key, and end its console sessions."""
    call_and_print(api.revoke_admin_key, {}, as_json, id=name_or_id)


@admin_key.command()
@json_option
def reset(as_json: bool) -> None:
    """Generate the main admin key, replacing any earlier one, and show it once."""
    service = open_service(all_tables=False)
    if service.settings.admin_key:
        raise click.ClickException("ONCEGATE_ADMIN_KEY is set, and is the admin key. Change that.")
    key = service.tenants.create_main_admin_key(create_cli_metrics().origin, replace=True)
    print_record({"admin_key": key}, as_json)
