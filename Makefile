# `make help` lists the tasks. CI runs `make lint` and `make test`.

export KUBECAST_CACHE ?= $(HOME)/.cache/kubecast
export PATH := $(KUBECAST_CACHE)/bin:$(PATH):/usr/sbin:/sbin
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
export KUBECAST_BIN = $(TARGET)/debug/kubecast

IMAGE ?= localhost/kubecast:$(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
ARCHIVE := $(TARGET)/kubecast-image.tar

SERVERS := etcd kube-apiserver kubectl
NETWORK := curl ip nsenter openssl prlimit setpriv unshare

.PHONY: help demo dev test test-release test-rust test-image test-crates soak lint fuzz snapshots bench ebpf image chart cluster-test

help: ## List the tasks
	@sed -n 's/^\([a-z -]*\):.*## /\1\t/p' Makefile | expand -t 14

demo dev: ## Show the firewall at work on a private cluster; dev leaves that running (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK)
	@cargo build --locked
	@scripts/demo.sh $@

test: ## Install what is missing and run every test (those on the kernel need root)
	@scripts/setup.sh $(SERVERS) $(NETWORK) iptables nft
	@scripts/setup-ovn.sh
	cargo fetch --locked
	$(MAKE) --jobs 2 test-image test-crates

# The parts of `test`, two at a time. The release build ends on one core, and the servers' tests mostly wait.
test-release:
	scripts/test-install.sh git $(TARGET)/installed

test-rust:
	MAKEFLAGS= cargo test --locked --workspace --no-fail-fast -- --test-threads 4
	tests/cluster/chart.sh $(KUBECAST_BIN)

test-image: test-release test-rust
	$(MAKE) cluster-test BINARY=$(TARGET)/installed/bin/kubecast
	test $$(stat -c %s $(ARCHIVE)) -lt 40000000

test-crates: test-rust
	nice -n 19 scripts/test-install.sh crates
	nice -n 19 scripts/test-install.sh library

soak: ## Inject faults for 20 minutes, or MINUTES, and check that nothing grows (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK)
	@scripts/setup-ovn.sh
	CI=true KUBECAST_SOAK_MINUTES=$(MINUTES) cargo test --locked --workspace --test e2e faults::soak -- --ignored --nocapture

bench: ## Measure everything beside its peers, or just ONLY=id (needs root and Go)
	@scripts/setup.sh kube-apiserver kubectl $(NETWORK) jq nft
	@scripts/setup-ovn.sh
	@scripts/bench.sh $(ONLY)

cluster-test: image ## Run the shell tests of the chart and the image on two real nodes; CASES=FILE... picks some
	tests/cluster/run.sh $(ARCHIVE) $(CASES)

image: ## Build the image IMAGE into target/kubecast-image.tar; BINARY=FILE packs that instead of a release build
	$(if $(BINARY),,cargo build --locked --release)
	scripts/image.sh $(or $(BINARY),$(TARGET)/release/kubecast) $(IMAGE) $(ARCHIVE)

chart: ## Regenerate the chart's CRDs and RBAC rules
	@scripts/setup.sh jq
	cargo build --locked
	scripts/chart.sh $(KUBECAST_BIN)

snapshots: ## Rewrite the records of the API, flags, CRDs, metrics, chart values and pins (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK) jq
	CI=true KUBECAST_WRITE_SNAPSHOTS=1 cargo test --locked --workspace --test e2e snapshots::
	scripts/chart.sh $(KUBECAST_BIN)
	scripts/snapshots.sh write

fuzz: ## Fuzz each parser for FUZZ_SECONDS, 120 by default; TARGETS=NAME... picks some
	scripts/fuzz.sh $(or $(FUZZ_SECONDS),120) $(TARGETS)

lint: ## Check formatting, lints, docs, dependencies, snapshots, scripts and the committed eBPF object
	@scripts/setup.sh cargo-deny jq shellcheck
	cargo fmt --all --check
	shellcheck -x .ci/run scripts/*.sh scripts/*/*.sh tests/cluster/*.sh tests/cluster/cases/*.sh
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo deny --locked check --hide-inclusion-graph licenses bans sources
	scripts/snapshots.sh check
	scripts/ebpf.sh check

ebpf: ## Rebuild the committed eBPF object
	scripts/ebpf.sh build
