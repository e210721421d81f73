"""Databases that real nodes of released versions populated once. Each test upgrades a copy."""

import sqlite3
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from types import SimpleNamespace

import psycopg
import pytest
from sqlalchemy import make_url

from saas import migrations
from saas.migrations.frozen import queries
from tests.saas.migrations import data_0_1_0, data_0_2_0
from tests.support.nodes import LocalNode, ServedNode, build_settings_env
from tests.support.receiver import ALLOW_LOOPBACK, Receiver
from tests.support.releases import extract_release


@pytest.fixture(scope="package")
def released_node(tmp_path_factory):
    """A function that returns a node of a released version, not yet started."""
    get_source = cache(lambda version: extract_release(version, tmp_path_factory.mktemp("release")))

    def create_node(version, settings):
        return ServedNode(settings | {"PYTHONPATH": str(get_source(version))}, "--workers", "1")

    return create_node


@pytest.fixture(scope="package")
def receiver():
    with Receiver() as receiver:
        receiver.responses["/"] = 500
        yield receiver


@pytest.fixture(scope="package")
def old_databases(new_database, postgres, redis_server, released_node, receiver, tmp_path_factory):
    """A context manager for the settings and data sets of a database that a version last served."""

    def build_node_settings(url):
        return build_settings_env(url, redis_server.url) | ALLOW_LOOPBACK

    def copy_database(url):
        source = make_url(url)
        if source.get_backend_name() == "sqlite":
            path = tmp_path_factory.mktemp("copy") / "oncegate.db"
            with closing(sqlite3.connect(source.database)) as connection:
                connection.execute("VACUUM INTO ?", [str(path)])
            return f"sqlite:///{path}"
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {source.database}")
        return postgres.url(name)

    @cache
    def get_template(kind, version):
        with open_database(kind, version, is_template=True) as template:
            return template

    @contextmanager
    def open_database(kind, version, is_template=False):
        # SQL Server cannot copy a database without access to its files, so each is populated.
        if kind != "mssql" and not is_template:
            url, data_sets = get_template(kind, version)
            yield copy_database(url), data_sets
        elif version == "0.1.0":
            with new_database(kind) as url:
                with released_node("0.1.0", build_node_settings(url)) as node:
                    data_sets = {"0.1.0": data_0_1_0.populate_database(node, receiver)}
                yield url, data_sets
        else:
            with open_database(kind, "0.1.0") as (url, data_sets):
                with (
                    released_node("0.1.0", build_node_settings(url)) as older_node,
                    released_node("0.2.0", build_node_settings(url)) as node,
                ):
                    data_sets = data_sets | {
                        "0.2.0": data_0_2_0.populate_database(node, older_node),
                        "0.1.0 after 0.2.0": data_0_1_0.populate_database(older_node, receiver),
                    }
                yield url, data_sets

    @contextmanager
    def open_settings(kind, version):
        with open_database(kind, version) as (url, data_sets):
            yield build_node_settings(url), data_sets

    return open_settings


@pytest.fixture
def upgrade(database, old_databases, monkeypatch):
    """A function that migrates a copy of a version's database, and returns a node on it."""
    monkeypatch.setattr(queries, "PAGE_SIZE", 2)

    def upgrade_copy(version, data_set, prepare=lambda node: None):
        settings, data_sets = stack.enter_context(old_databases(database, version))
        node = stack.push(LocalNode(settings))
        prepare(node)
        findings = migrations.migrate(node.service.database, node.service.strategies["applock"])
        return SimpleNamespace(node=node, data=data_sets[data_set], findings=findings)

    with ExitStack() as stack:
        yield upgrade_copy


@pytest.fixture(
    params=[("0.1.0", "0.1.0"), ("0.2.0", "0.1.0"), ("0.2.0", "0.1.0 after 0.2.0")],
    ids=["from_0_1_0", "migrated_by_0_2_0", "written_after_0_2_0_started"],
)
def upgraded(request, upgrade):
    """The data of a 0.1.0 node, after each upgrade path."""
    result = upgrade(*request.param)
    result.was_reported = request.param == ("0.2.0", "0.1.0")
    return result
