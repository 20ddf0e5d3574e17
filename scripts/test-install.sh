#!/usr/bin/env bash
# Uses the working tree the way the README tells others to: from a git URL or from crates, outside this workspace.
#
#   test-install.sh FOLDER      leaves the release binary in FOLDER/bin
set -euo pipefail

installed=$(realpath -m "${1:?usage: test-install.sh FOLDER}")
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Under make, Cargo would share its two job slots with the tests.
unset MAKEFLAGS MFLAGS
# The workspace's build folder and lock file, so that dependencies which are already built are used again.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target} CARGO_PROFILE_DEV_DEBUG=false
# A Cargo home of its own, so that no checkout of this commit is left in the user's.
cargo_home=${CARGO_HOME:-$HOME/.cargo}
export CARGO_HOME=$scratch/cargo
mkdir "$CARGO_HOME"
for shared in registry config.toml; do
  [[ ! -e $cargo_home/$shared ]] || ln -s "$cargo_home/$shared" "$CARGO_HOME/$shared"
done

git init --quiet --bare "$scratch/kubecast.git"
snapshot=(git -C "$root" --git-dir "$scratch/kubecast.git" --work-tree . -c commit.gpgSign=false -c core.hooksPath=/dev/null)
"${snapshot[@]}" add --all
"${snapshot[@]}" -c user.name=kubecast -c user.email=kubecast@example.com commit --quiet --message snapshot
url=file://$scratch/kubecast.git
git clone --quiet "$url" "$scratch/clone"

# works BINARY: it prints the same CRDs as the chart has, and its completions load.
works() {
  diff <("$1" crds --controllers firewall) <(sed 1d "$root/deploy/chart/generated/crds-firewall.yaml")
  bash -ec 'source <("$0" completions bash) && complete -p kubecast' "$1" >/dev/null
}

echo "installing from a git URL"
cd "$scratch"
cargo install --quiet --locked --force --git "$url" --root "$installed" kubecast
works "$installed/bin/kubecast"

echo "installing from the packaged crates"
(cd clone && cargo package --quiet --locked --workspace --no-verify --target-dir "$scratch/packaged")
for name in kubecast-actors kubecast-ebpf kubecast; do
  mkdir -p "crates/$name"
  tar -C "crates/$name" --strip-components 1 -xzf "packaged/package/$name"-[0-9]*.crate
done
cd crates/kubecast
# Until the two libraries are in a registry, a patch stands in for it. That changes their entries in the lock file.
mkdir .cargo
printf '[patch.crates-io]\nkubecast-actors.path = "../kubecast-actors"\nkubecast-ebpf.path = "../kubecast-ebpf"\n' >.cargo/config.toml
cp "$root/Cargo.lock" .
cargo metadata --quiet --format-version 1 >/dev/null
# The dependencies are those of the last install, and this copy need not be fast.
cargo install --quiet --locked --config profile.release.package.kubecast.opt-level=0 --path . --root "$scratch/from-crates"
works "$scratch/from-crates/bin/kubecast"

echo "building the website example as a crate of its own"
mkdir -p "$scratch/website/src"
cd "$scratch/website"
cp "$root/actors/examples/website.rs" src/main.rs
cp "$root/Cargo.lock" .
{
  printf '[package]\nname = "outside-website"\nedition = "2024"\n\n'
  sed -n '/^\[dependencies\]$/,/^```$/p' "$root/README.md" | sed -e '$d' -e "s|git = \"[^\"]*\"|git = \"$url\"|"
} >Cargo.toml
cargo run --quiet -- crd | grep -q '"name": "websites.example.com"'
