#!/usr/bin/env bash
# rustdoc, with JSON in place of HTML for the runtime. That is unstable, and if cargo itself saw the variable that
# allows it, every dependency would be rebuilt.
[[ " $* " == *" --crate-name kubecast_actors "* ]] || exec rustdoc "$@"
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Zunstable-options --output-format=json
