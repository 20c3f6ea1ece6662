# The suites of the two lanes mostly wait, so the lanes run side by side. Those on a cluster have the machine to themselves.
LANE_0 := stores chaos upgrade clients otlp memory
LANE_1 := hadoop kerberos kafka objects
ON_CLUSTER := cluster workloads
SUITES := $(LANE_0) $(LANE_1) $(ON_CLUSTER)
SUITE ?= $(SUITES)
DECODER ?= flume forward http syslog otlp otlp-json kafka-json kafka-flume batch line
FUZZ_SECONDS ?= 600
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TOOL := e2e/servers/tool
# Only the release build has OpenSSL, which takes minutes and Perl to build. Kafka needs it for TLS and SCRAM.
WORKSPACE := --workspace --locked --no-default-features
# librdkafka's configure script insists on a C++ compiler, but only asks it for its version.
ifeq ($(shell command -v $(CXX)),)
export CXX := $(CC)
endif
DEBUG := target/debug/millrace
GENERATED := charts/millrace/files/crd.yaml charts/millrace/files/dashboards docs/reference.md docs/logpipeline.schema.json

.PHONY: help run demo test check e2e chaos bench fuzz dist generate debug release

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 10

run: debug ## Put a sample log through a pipeline, on this machine
	cd examples/local && ../../$(DEBUG) run -f pipeline.yaml --once --data-dir "$$(mktemp -d)"

demo: release ## Start a cluster and an OpenSearch, install the chart, and search a pod's logs
	e2e/run demo

test: ## Unit tests, property tests, and the binary against mocks
	cargo test $(WORKSPACE) -- --test-threads 5

check: debug ## Formatting, lints, dependency policy, alert tests, and whether generated files are current
	cargo fmt --all --check && rustfmt --check --edition 2024 fuzz/main.rs
	cargo clippy $(WORKSPACE) --all-targets $(SUITES:%=--test %) --test scale -- -D warnings
	$(TOOL) cargo-deny --locked check --deny warnings licenses sources bans
	$(TOOL) shellcheck -x .ci/run e2e/run e2e/demo e2e/servers/* packaging/*
	$(TOOL) actionlint
	$(TOOL) helm lint --strict --quiet charts/millrace --set monitoring.podMonitors=true,monitoring.rules=true,monitoring.dashboards=true
	$(TOOL) ruff format --no-cache --check charts/monitoring && $(TOOL) ruff check --no-cache charts/monitoring
	$(TOOL) mypy --strict --cache-dir target/mypy charts/monitoring
	e2e/servers/jars flume hbase hdfs hive otlp kafka
	promtool test rules charts/monitoring/alerts.test.yaml
	for alert in $$(sed -n 's/.*alert: //p' charts/millrace/files/alerts.yaml); do \
	  grep -q "^### $$alert$$" docs/operations.md && grep -q $$alert charts/monitoring/alerts.test.yaml \
	    || { echo "$$alert needs a runbook and a test"; exit 1; }; done
	$(MAKE) --no-print-directory generate INTO=target/generated
	for file in $(GENERATED); do diff -r $$file target/generated/$$file || { echo "run make generate"; exit 1; }; done

e2e: release ## Tests on real servers. SUITE=stores, chaos, upgrade, clients, otlp, kafka, objects, memory, hadoop, kerberos, cluster or workloads picks one
	$(MAKE) --no-print-directory --jobs 2 --keep-going --output-sync lane-0 lane-1
	$(call run_suites,$(filter-out $(LANE_0) $(LANE_1),$(SUITE)))

lane-%:
	export MILLRACE_E2E_LANE=$*; $(call run_suites,$(filter $(LANE_$*),$(SUITE)))

run_suites = for suite in $(1); do e2e/run $$suite --show-output || exit 1; done

chaos: release ## A million lines through 200 random faults into OpenSearch and files. MILLRACE_SEED picks others
	CHAOS_LINES=1000000 CHAOS_FAULTS=200 e2e/run chaos --show-output random_faults

bench: release ## Millrace beside Fluent Bit, or with AGAINST=released its last release. ROWS picks rows or groups
	e2e/servers/jars kafka
	$(if $(filter store,$(ROWS)),e2e/servers/search install opensearch-2)
	$(if $(filter real-flume,$(ROWS)),e2e/servers/jars flume)
	$(if $(filter hadoop,$(ROWS)),e2e/servers/jars hbase hdfs)
	cargo run --quiet --locked --profile harness --package millrace-e2e --bin bench -- $(ROWS)

fuzz: COVERAGE := $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
fuzz: ## Fuzz each DECODER for FUZZ_SECONDS
	for decoder in $(DECODER); do mkdir -p target/corpus/$$decoder && DECODER=$$decoder RUSTFLAGS="-Cpasses=sancov-module $(COVERAGE)" \
	  cargo run --quiet --manifest-path fuzz/Cargo.toml --target host-tuple --target-dir target/fuzz -- \
	    -max_total_time=$(FUZZ_SECONDS) -max_len=2000 -artifact_prefix=target/corpus/ target/corpus/$$decoder sources/testdata/wire \
	    || exit 1; done

dist: release ## The binary, the chart's package and the image's archive, in dist/
	rm -rf dist target/rootfs && mkdir dist
	install -s target/release/millrace dist/millrace && ln -s millrace dist/kubectl-millrace
	$(TOOL) helm package charts/millrace --destination dist
	packaging/rootfs dist/millrace target/rootfs
	IMAGE_USER=65532:65532 packaging/image millrace:$(VERSION) target/rootfs dist/millrace-$(VERSION)-image.tar /bin/millrace

generate: INTO ?= .
generate: debug ## Rewrite the CRDs, the reference, the JSON Schema and the dashboards
	mkdir -p $(INTO)/docs $(INTO)/charts/millrace/files/dashboards
	$(DEBUG) export crd >$(INTO)/charts/millrace/files/crd.yaml
	$(DEBUG) export reference >$(INTO)/docs/reference.md
	$(DEBUG) export schema >$(INTO)/docs/logpipeline.schema.json
	$(TOOL) python charts/monitoring/dashboards.py $(INTO)/charts/millrace/files/dashboards

# With the tests, so that the two share their dependencies' builds.
debug:
	cargo build --quiet $(WORKSPACE) --bins --test binary

release:
	cargo build --locked --release --package millrace
