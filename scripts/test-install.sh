#!/usr/bin/env bash
# Uses the working tree the way the README tells others to, from outside this workspace. The installs need root.
#
#   test-install.sh git FOLDER    installs from a git URL, and leaves that release binary in FOLDER/bin
#   test-install.sh crates        installs from the packaged crates
#   test-install.sh library       builds the website example as a crate of its own
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
scratch=$(mktemp -d --tmpdir kubecast-XXXXXXXX)
# Cargo names its copies of a repository after it, so with a name of its own, only this run's copies are removed.
name=${scratch##*/}
repository=$scratch/$name.git
trap 'rm -rf "$scratch" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"$name"-*' EXIT
# Under make, Cargo would share its job slots with the tests.
unset MAKEFLAGS MFLAGS
# The workspace's built dependencies are used again, and its binaries are left alone.
CARGO_BUILD_BUILD_DIR=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_BUILD_BUILD_DIR CARGO_TARGET_DIR=$scratch/target CARGO_PROFILE_DEV_DEBUG=false

commit_working_tree() {
  local git=(git -C "$root" --git-dir "$repository" --work-tree . -c commit.gpgSign=false -c core.hooksPath=/dev/null)
  git init --quiet --bare "$repository"
  "${git[@]}" add --all
  "${git[@]}" -c user.name=kubecast -c user.email=kubecast@example.com commit --quiet --message snapshot
}

# works BINARY: it prints the same CRDs as the chart has, its completions load, and it enforces the demo's rule.
works() {
  diff <("$1" crds --controllers firewall) <(sed 1d "$root/deploy/chart/generated/crds-firewall.yaml")
  bash -ec 'source <("$0" completions bash) && complete -p kubecast' "$1" >/dev/null
  KUBECAST_BIN=$1 "$root/scripts/demo.sh" demo
}

from_git() {
  echo "installing from a git URL"
  cargo install --quiet --locked --force --git "file://$repository" --root "$1" kubecast
  works "$1/bin/kubecast"
}

from_crates() {
  local crate
  echo "installing from the packaged crates"
  git clone --quiet "$repository" clone
  (cd clone && cargo package --quiet --locked --workspace --exclude xtask --no-verify)
  for crate in kubecast-actors kubecast-ebpf kubecast; do
    mkdir "$crate"
    tar -C "$crate" --strip-components 1 -xzf "target/package/$crate"-[0-9]*.crate
  done
  cd kubecast
  # Until the two libraries are in a registry, a patch stands in for it. That changes their entries in the lock file.
  mkdir .cargo
  printf '[patch.crates-io]\nkubecast-actors.path = "../kubecast-actors"\nkubecast-ebpf.path = "../kubecast-ebpf"\n' >.cargo/config.toml
  cp "$root/Cargo.lock" .
  cargo metadata --quiet --format-version 1 >/dev/null
  # This shows that the crates are whole. The release build is the one from git.
  cargo install --quiet --locked --debug --path . --root "$scratch/installed"
  works "$scratch/installed/bin/kubecast"
}

as_library() {
  echo "building the website example as a crate of its own"
  mkdir src
  cp "$root/actors/examples/website.rs" src/main.rs
  cp "$root/Cargo.lock" .
  {
    printf '[package]\nname = "outside-website"\nedition = "2024"\n\n'
    sed -n '/^\[dependencies\]$/,/^```$/p' "$root/README.md" | sed -e '$d' -e "s|git = \"[^\"]*\"|git = \"file://$repository\"|"
  } >Cargo.toml
  cargo run --quiet -- crd | grep '"name": "websites.example.com"' >/dev/null
}

case ${1:-}:$# in
  git:2) use=(from_git "$(realpath -m "$2")") ;;
  crates:1) use=(from_crates) ;;
  library:1) use=(as_library) ;;
  *) sed -n '2,6s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac
commit_working_tree
cd "$scratch"
"${use[@]}"
