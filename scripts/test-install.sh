#!/usr/bin/env bash
# Uses the last commit the way the README tells others to: from a git URL, outside this workspace.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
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
git -C "$root" push --quiet "$scratch/kubecast.git" HEAD:refs/heads/main
git -C "$scratch/kubecast.git" symbolic-ref HEAD refs/heads/main
url=file://$scratch/kubecast.git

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
