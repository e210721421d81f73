"""The declared types catch mistakes, and agree with the tables and schemas that they describe."""

import re
import subprocess
import sys
from typing import get_args, get_origin, is_typeddict

import pytest

from backends.sql import Statement
from backends.sql.drivers import load_driver_class
from saas.app import APIS
from saas.http.parsing import load_input
from saas.pipeline import Operation
from tests.support.nodes import ROOT
from tests.support.source import iter_module_variables

MISTAKES = """
from saas.pipeline import Change, Reader, read_rows
from saas.records.repairs.api import api
from saas.records.repairs.models import BY_ID, UPDATE
from saas.records.repairs.operations import CreateRepair
from saas.values.text import NameField

def mistakes(operation: CreateRepair) -> Reader[None]:
    ((repair,),) = yield from read_rows(BY_ID(id=""))
    repair["vresion"]  # wrong
    repair["status"] = "opened"  # wrong
    operation.content["asset"]  # wrong
    UPDATE(**repair)  # wrong
    api.write("POST", "/", CreateRepair, tkaes=None)  # wrong
    api.write("PSOT", "/", CreateRepair)  # wrong
    NameField(requierd=True)  # wrong
    Change("created", {"id": ""}, [])  # wrong
"""


def test_mypy_catches_each_mistake(tmp_path):
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    command = [sys.executable, "-m", "mypy", tmp_path / "mistakes.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    expected_line_numbers = {
        n for n, line in enumerate(MISTAKES.split("\n"), 1) if line.endswith("# wrong")
    }
    assert (
        set(map(int, re.findall(r"mistakes\.py:(\d+): error", output))) == expected_line_numbers
    ), output


def test_typed_statements_select_the_columns_of_their_type():
    typed = [
        (name, value)
        for name, value in iter_module_variables()
        if isinstance(value, Statement) and hasattr(value, "__orig_class__")
    ]
    assert len(typed) > 5
    for name, statement in typed:
        (row_type,) = get_args(statement.__orig_class__)
        selected = load_driver_class("sqlite").compile(statement).columns
        assert set(selected) == row_type.__required_keys__, name


def get_content_type(operation):
    classes = reversed(operation.__mro__)  # A subclass's first argument may be its record type.
    for base in (base for cls in classes for base in vars(cls).get("__orig_bases__", ())):
        if issubclass(get_origin(base) or base, Operation) and is_typeddict(get_args(base)[0]):
            return get_args(base)[0]
    raise AssertionError(f"{operation.__name__} declares no content type")


@pytest.mark.parametrize(
    "endpoint", [e for api in APIS for e in api.endpoints if e.operation], ids=lambda e: e.name
)
def test_an_operations_content_is_what_its_schema_loads(endpoint):
    declared = get_content_type(endpoint.operation)
    added_by_post_load = declared.__optional_keys__ - set(endpoint.request_schema.fields)
    has_amount = "amount" in endpoint.request_schema.fields
    assert len(added_by_post_load) <= has_amount
    assert set(endpoint.request_schema.fields) == set(declared.__annotations__) - added_by_post_load
    assert (
        set(load_input(endpoint.request_schema, endpoint.example or {}))
        >= declared.__required_keys__
    )
