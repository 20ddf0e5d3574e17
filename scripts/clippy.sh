#!/bin/sh
# Cargo's compiler for our own crates in `make lint`. It lints them while it builds them, so lints and tests share one
# build. `cargo clippy` would compile every dependency a second time.
exec clippy-driver "$@" -D warnings
