PYTHON ?= python3
BIN := .venv/bin
LOCK := $(BIN)/uv pip compile --quiet --universal --upgrade --python-version 3.15 --no-header
# The tests start hundreds of processes, which must not each compile the source.
export PYTHONDONTWRITEBYTECODE =

.PHONY: run test lint chaos bench lock

run: .venv/.run  ## Serve the demo tenant on SQLite. ARGS go to `oncegate serve`.
	@exec $(BIN)/oncegate serve --demo $(ARGS)

test: lint  ## Everything that CI runs. ARGS go to pytest.
	$(BIN)/python -m tests.support.programs
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

.PHONY: test-fast
test-fast: .venv/.dev  ## In-process tests only, without lint. ARGS go to pytest.
	$(BIN)/pytest -n 2 --dist worksteal -m "fast and not slow" $(ARGS)

.PHONY: test-sql-server
test-sql-server: .venv/.dev  ## The suite, with Microsoft's SQL Server in Docker. ARGS go to pytest.
	$(BIN)/python -m tests.on_sql_server -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

chaos: .venv/.dev  ## The long fault run and the other slow tests.
	$(BIN)/pytest -m slow $(ARGS)

bench: .venv/.dev .venv-peers/.ready  ## The benchmark. ARGS name its parts.
	$(BIN)/python -m tests.bench $(ARGS)

lock: .venv/.dev  ## Pin the latest releases that pyproject.toml allows.
	$(LOCK) pyproject.toml -o requirements.txt
	$(LOCK) --group dev -c requirements.txt -o tests/requirements.txt
	$(LOCK) --group peers -c requirements.txt -o tests/bench/requirements.txt

.venv/.run: pyproject.toml requirements.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	@touch $@

.venv/.dev: .venv/.run tests/requirements.txt
	$(BIN)/pip install --quiet -r tests/requirements.txt -e .
	@touch $@

.venv-peers/.ready: requirements.txt tests/bench/requirements.txt
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install --quiet -r requirements.txt -r tests/bench/requirements.txt
	@touch $@
