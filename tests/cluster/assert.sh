# shellcheck shell=bash
# Assertions on what a command prints. The command itself must succeed, except for `refused`.

fail() {
  printf '%s\n' "FAILED: $1" "${@:2}" >&2
  exit 1
}

# prints TEXT COMMAND...: a condition, for `eventually`.
prints() { [[ $("${@:2}") == "$1" ]]; }

# matches PATTERN COMMAND...: likewise.
matches() { "${@:2}" | grep -E -- "$1"; }

# expect WHAT TEXT COMMAND...
expect() {
  local output
  output=$("${@:3}") || fail "$1: the command failed" "$output"
  [[ $output == "$2" ]] || fail "$1" "$(diff <(echo "$2") <(echo "$output"))"
}

# has WHAT PATTERN COMMAND...
has() {
  local output
  output=$("${@:3}") || fail "$1: the command failed" "$output"
  grep -Eq -- "$2" <<<"$output" || fail "$1: nothing matches $2 in" "$output"
}

# lacks WHAT PATTERN COMMAND...
lacks() {
  local output
  output=$("${@:3}") || fail "$1: the command failed" "$output"
  ! grep -E -- "$2" <<<"$output" >&2 || fail "$1 matches $2"
}

# refused WHAT PATTERN COMMAND...
refused() {
  local output
  ! output=$("${@:3}" 2>&1) || fail "$1 was accepted"
  grep -Eq -- "$2" <<<"$output" || fail "$1: nothing matches $2 in" "$output"
}

# eventually WHAT COMMAND...
eventually() {
  local deadline=$((SECONDS + PATIENCE)) output
  until output=$("${@:2}" 2>&1); do
    ((SECONDS < deadline)) || fail "gave up waiting until $1" "$output"
    sleep 0.3
  done
}
