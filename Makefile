PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
SOAK := tests/faults/chaos/test_soak.py tests/faults/chaos/test_retention_soak.py

.PHONY: setup demo test integration check format bench
.PHONY: chaos chaos-simulation chaos-soak chaos-faults chaos-features chaos-airflow chaos-platform

setup: .venv/with-dev-tools .tools/dbt/ready .tools/airflow/ready .tools/dag-libraries/ready

# The schemas are copied on install, so a change to them installs again.
.venv/with-headrace: pyproject.toml requirements.txt $(wildcard schemas/*.avsc)
	$(PYTHON) -m venv .venv
	$(INSTALL) -r requirements.txt -e .
	touch $@

.venv/with-dev-tools: .venv/with-headrace requirements-dev.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt
	touch $@

# An environment of its own, as its pins are not ours.
.tools/dbt/ready: tests/sdk/kinds/requirements-dbt.txt | .venv/with-headrace
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/dbt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .tools/dbt -r $<
	touch $@

# Airflow holds FastAPI back, and the other tests must see Headrace without it.
.tools/airflow/ready: tests/sdk/airflow/requirements.txt .venv/with-headrace
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/airflow
	grep -v ^fastapi= requirements.txt > .tools/airflow/pins.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .tools/airflow --refresh-package headrace \
		-c .tools/airflow/pins.txt -r $< -e ".[airflow]"
	touch $@

# Only their own tests put these on the path, as Airflow would load their plug-ins for every test.
.tools/dag-libraries/ready: tests/sdk/airflow/requirements-dag-libraries.txt | .venv/with-headrace
	rm -rf .tools/dag-libraries
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps \
		--target .tools/dag-libraries -r $<
	touch $@

# Only `make chaos` needs it, to compare Airflow 2 files with the real thing.
.tools/airflow-2/ready: tests/sdk/airflow/v2/requirements.txt | .venv/with-headrace
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/airflow-2
	$(BIN)/uv pip install --quiet --compile-bytecode --python .tools/airflow-2 -r $<
	touch $@

# The servers of tests/platform, which only `make chaos` runs.
.tools/platform/ready:
	micromamba create -qy -p .tools/platform -c conda-forge etcd=3.4.16 kubernetes-client=1.34.3 \
		kubernetes-server=1.34.3 kustomize=5.8.1 minio-server=2025.01.20.14.49.07 prometheus=2.34.0
	npm install --prefix .tools/platform --silent --ignore-scripts --no-audit --no-fund \
		oidc-provider@8.8.1
	touch $@

# KEDA is released only as an image. Without optimising, it builds in about seven minutes.
KEDA := github.com/kedacore/keda/v2@v2.17.2
.tools/platform/bin/keda: | .tools/platform/ready
	go mod download $(KEDA)
	CGO_ENABLED=0 go build -C "$$(go env GOMODCACHE)/$(KEDA)" -mod=readonly \
		-gcflags='all=-N -l -dwarf=false' -o $(CURDIR)/$@ ./cmd/operator

# conda-forge's prometheus lacks it. It is only unpacked, as installing it would start a server.
# Up to Debian 12 it is part of the package prometheus.
.tools/platform/bin/promtool: | .tools/platform/ready
	mkdir -p .tools/promtool
	cd .tools/promtool && (apt-get download promtool || apt-get download prometheus) && dpkg -x *.deb .
	mv .tools/promtool/usr/bin/promtool $@
	rm -r .tools/promtool

demo: .venv/with-headrace
	$(BIN)/python examples/orders/demo.py

# Each test is in exactly one of test, integration and chaos. pyproject.toml explains the markers.
test: MARKERS := not integration and not long
integration: MARKERS := integration and not long
test integration: setup
	$(BIN)/pytest -m "$(MARKERS)" --numprocesses 3 --dist loadfile --no-loadscope-reorder
	.tools/airflow/bin/pytest -m "$(MARKERS)" --numprocesses 2 tests/sdk/airflow

check: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	MYPYPATH=examples/vendor/src $(BIN)/mypy examples/vendor/src examples/knowledge
	$(BIN)/mypy examples/shop
	$(BIN)/mypy examples/clicks
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

# The parts share nothing and often wait, so run three at a time: `make -j3 chaos`.
chaos: chaos-simulation chaos-soak chaos-faults chaos-features chaos-airflow chaos-platform

chaos-simulation: setup
	nice $(BIN)/python -m tests.faults.simulation --seeds 10000

chaos-soak: setup
	$(BIN)/pytest -m long --capture no $(SOAK)

chaos-faults: setup
	$(BIN)/pytest -m long --capture no $(addprefix --ignore=,$(SOAK)) tests/faults

chaos-features: setup
	$(BIN)/pytest -m long --ignore=tests/faults --ignore=tests/platform

chaos-airflow: setup .tools/airflow-2/ready
	.tools/airflow/bin/pytest -m long --capture no tests/sdk/airflow
	.tools/airflow/bin/pytest tests/services/console/test_access.py tests/services/console/test_remote.py

# These also need Go, Debian's podman, runc and debootstrap, and to be run as root.
chaos-platform: setup .tools/platform/ready .tools/platform/bin/keda .tools/platform/bin/promtool
	PATH=$$PATH:$(CURDIR)/.tools/platform/bin REQUIRE_SERVERS=1 $(BIN)/pytest -m long tests/platform

# Restate is measured in turn with Headrace, where the command that runs it is at hand.
RIVAL ?= $(if $(wildcard ../shared/peers/run),../shared/peers/run restate --only $(WORKLOADS))
WORKLOADS := react,chain,fan,stream

bench: setup
	RIVAL="$(RIVAL)" $(BIN)/python -m benchmarks
