# `make help` lists the tasks. CI runs `make lint` and `make test`.

export KUBECAST_CACHE ?= $(HOME)/.cache/kubecast
export PATH := $(KUBECAST_CACHE)/bin:$(PATH):/usr/sbin:/sbin
export KUBECAST_BIN = $(abspath $(or $(CARGO_TARGET_DIR),target))/debug/kubecast

SERVERS := etcd kube-apiserver kubectl
NETWORK := curl ip nsenter openssl setpriv unshare

.PHONY: help demo dev test lint bench ebpf

help: ## List the tasks
	@sed -n 's/^\([a-z ]*\):.*## /\1\t/p' Makefile | expand -t 12

demo dev: ## Show the firewall at work on a private cluster; dev leaves that running (needs root)
	@scripts/setup.sh $(SERVERS) $(NETWORK)
	@cargo build --locked
	@scripts/demo.sh $@

test: ## Install what is missing and run every test (those on the kernel need root)
	@scripts/setup.sh $(SERVERS) $(NETWORK) iptables
	@scripts/setup-ovn.sh
	cargo test --locked --workspace --no-fail-fast
	scripts/test-install.sh

lint: ## Check formatting, lints, docs, scripts and the committed eBPF object
	@scripts/setup.sh shellcheck
	cargo fmt --all --check
	shellcheck .ci/run scripts/*.sh
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
	scripts/ebpf.sh check

ebpf: ## Rebuild the committed eBPF object
	scripts/ebpf.sh build
