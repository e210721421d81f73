"""Exports of list endpoints, as CSV or xlsx."""

from saas.http.exports.download import CHUNK_CHARACTERS, Download
from saas.http.exports.lists import ExportQuery, ExportRows, add_exports

__all__ = ["CHUNK_CHARACTERS", "Download", "ExportQuery", "ExportRows", "add_exports"]
