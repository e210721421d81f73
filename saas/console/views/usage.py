"""Every tenant's usage."""

from flask import Response

from saas.admin.usage import api as usage_api
from saas.admin.usage.schemas import get_current_month_range
from saas.console.links import get_query_params
from saas.console.pages import render_form_page
from saas.console.views.calls import call_admin_api, routes
from saas.console.views.downloads import send_download
from saas.errors import Problem


@routes.get("/usage")
def show_usage() -> Response:
    days = get_current_month_range() | get_query_params("from", "to")
    totals_page = problem = None
    try:
        totals_page = call_admin_api(usage_api.list_usage_totals, days | get_query_params("cursor"))
    except Problem as error:
        problem = error
    return render_form_page("usage.html", problem, days=days, page=totals_page)


@routes.get("/usage/csv")
def download_usage_csv() -> Response:
    return _download_usage("csv")


@routes.get("/usage/xlsx")
def download_usage_xlsx() -> Response:
    return _download_usage("xlsx")


def _download_usage(file_format: str) -> Response:
    days = get_current_month_range() | get_query_params("from", "to")
    return send_download(
        usage_api.list_usage, days | {"format": file_format}, f"usage.{file_format}"
    )
