.PHONY: demo test test-cluster conformance bench release dist lint base-image

TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release
PYTHON := scripts/with-python.sh python
TOOLS := scripts/with-tools.sh
HARBOR := scripts/with-harbor.sh
CLUSTER := scripts/with-cluster.sh

# Options for the demo go in ARGS, as in: make demo ARGS='-m openai/MODEL'
demo: base-image
	cargo run --locked -- demo $(ARGS)

test: base-image
	cargo test --locked --workspace

# The sandbox tests again, on a cluster of its own, and what only a cluster can get wrong. It needs root.
test-cluster: base-image
	cargo test --locked --workspace --test e2e --no-run
	$(CLUSTER) cargo test --locked --workspace --test e2e -- task_format misbehaviour behind_an_allowlist replaced_utility honest_shell
	$(CLUSTER) $(TOOLS) $(PYTHON) scripts/check_cluster.py $(TARGET)/debug/factory

# Holds the binary against the providers' and MCP's Python SDKs, the Python price package, DuckDB, Chromium, an S3 server and real agents.
conformance: base-image
	cargo build --locked
	$(PYTHON) scripts/check_sdks.py $(TARGET)/debug/factory
	$(PYTHON) scripts/check_mcp.py $(TARGET)/debug/factory
	$(PYTHON) scripts/check_agents.py $(TARGET)/debug/factory
	$(PYTHON) scripts/check_prices.py $(TARGET)/debug/factory
	$(PYTHON) scripts/check_duckdb.py $(TARGET)/debug/factory
	$(PYTHON) scripts/check_pages.py $(TARGET)/debug/factory
	$(TOOLS) $(PYTHON) scripts/check_bucket.py $(TARGET)/debug/factory
	$(TOOLS) $(PYTHON) scripts/check_init.py $(TARGET)/debug/factory

# Each part is also a target, such as bench-store. DATA is a folder of public results. The last part needs root.
BENCHMARKS := runner agent gateway import store statistics failures experiments nights limits kills faults \
	missions demo conformance scale cluster
bench: $(BENCHMARKS:%=bench-%)
.NOTPARALLEL:

bench-%: release
	$(PYTHON) scripts/bench_$*.py $(RELEASE)/factory

bench-runner: release
	$(HARBOR) $(PYTHON) scripts/bench_runner.py $(RELEASE)/factory
	$(HARBOR) $(PYTHON) scripts/check_harbor.py $(RELEASE)/factory

bench-statistics: release
	$(PYTHON) scripts/check_data.py $(RELEASE)/factory
	$(RELEASE)/examples/designs

# REFERENCE is a binary without the check, such as the release dc1ed34.
bench-integrity: release
	$(PYTHON) scripts/bench_integrity.py $(abspath $(RELEASE)/factory $(REFERENCE))

bench-conformance: conformance ;

bench-cluster: release
	$(CLUSTER) $(PYTHON) scripts/bench_cluster.py $(RELEASE)/factory

release: base-image
	cargo build --locked --release --workspace --bins --examples

dist:
	cargo build --locked --release
	scripts/package.sh $(TARGET)/release/factory $(TARGET)/dist

lint:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	scripts/with-python.sh scripts/lint-scripts.sh
	$(TOOLS) scripts/with-python.sh actionlint

base-image:
	@scripts/base-image.sh
