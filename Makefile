PYTHON ?= python3
PYTHON314 ?= python3.14
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
TEST_TOOLS := pytest pytest-asyncio pytest-timeout pytest-xdist hypothesis websockets uvicorn

.PHONY: dev quick test test-oldest test-django6 lint

dev: .venv/.runtime
	$(BIN)/python manage.py dev

quick: .venv/.development
	$(BIN)/pytest --quick --numprocesses 3 --dist loadgroup $(ARGS)

test: .venv/.development
	$(BIN)/pytest --numprocesses 4 --dist loadgroup $(ARGS)

# The API, the saver and a crash, on the oldest libraries that we support.
test-oldest: .venv/oldest/.installed
	.venv/oldest/bin/pytest --numprocesses 2 --dist loadgroup -k "not cluster" tests/assistants \
	  tests/threads tests/runs/test_*.py tests/runs/once tests/runs/tracing/test_traces.py \
	  tests/runs/waits/test_calls.py \
	  tests/runs/tracing/test_usage.py tests/runs/tracing/test_estimates.py \
	  tests/runs/tracing/test_unfinished_calls.py tests/runs/tracing/test_wrappers.py \
	  tests/runs/tracing/test_prices.py tests/web/test_system.py tests/checkpoints \
	  tests/runs/faults/test_processes.py::test_another_worker_resumes_a_killed_ones_run_at_the_unfinished_node \
	  tests/runs/faults/test_processes.py::test_a_stopped_embedded_server_leaves_its_run_to_the_next \
	  --ignore tests/checkpoints/test_importing.py $(ARGS)

# A host project on Django 6 and Python 3.14.
test-django6: .venv/django6/.installed
	.venv/django6/bin/pytest --numprocesses 2 --dist loadgroup tests/host/test_hosted.py \
	  tests/console/test_in_a_project.py $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.runtime: pyproject.toml | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --editable .
	touch $@

.venv/.development: pyproject.toml requirements.txt | $(BIN)/uv
	$(INSTALL) --python $(BIN)/python --requirement requirements.txt
	touch $@

.venv/oldest/.installed: pyproject.toml .ci/oldest.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) --requirement .ci/oldest.txt --editable . $(TEST_TOOLS) \
	  langgraph-checkpoint-conformance==0.0.2
	touch $@

.venv/django6/.installed: pyproject.toml requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(PYTHON314) $(@D)
	grep -v -e '^-e' -e '^django==' requirements.txt > $(@D)/versions.txt
	$(INSTALL) --python $(@D) --requirement $(@D)/versions.txt 'django>=6,<7' --editable . $(TEST_TOOLS)
	touch $@
