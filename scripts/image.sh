#!/usr/bin/env bash
# Builds deploy/Dockerfile around a kubecast binary, for that binary's architecture.
#
#   image.sh BINARY NAME:TAG ARCHIVE
#
# ARCHIVE is what `docker load`, `podman load`, `skopeo copy` and `ctr images import` read. BUILDER is buildah, the
# default, or docker.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/cluster/archive.sh
source "$root/scripts/cluster/archive.sh"

die() { echo "image.sh: $*" >&2; exit 1; }

# add_cross_program ROOTFS PROGRAM NAME: as add_program, with the libraries of the arm64 cross compiler. The loader is one.
add_cross_program() {
  local name
  "$root/scripts/setup.sh" aarch64-linux-gnu-gcc
  install -D -m 755 "$2" "$1/bin/$3"
  for name in ld-linux-aarch64.so.1 $(readelf --dynamic "$2" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    install -D -m 755 "$(aarch64-linux-gnu-gcc -print-file-name="$name")" "$1/lib/$name"
  done
}

(($# == 3)) || die "usage: image.sh BINARY NAME:TAG ARCHIVE"
binary=$1 name=$2 archive=$3
[[ $(uname) == Linux ]] || die "the image holds this machine's C libraries, so build it on Linux"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
case $(LC_ALL=C readelf --file-header "$binary"):$(uname -m) in
  *X86-64*:x86_64) platform=linux/amd64 add=add_program ;;
  *AArch64*:aarch64) platform=linux/arm64 add=add_program ;;
  *AArch64*) platform=linux/arm64 add=add_cross_program ;;
  *) die "$binary must be a program for arm64, or for x86-64 if this machine is one" ;;
esac
"$add" "$scratch/context/rootfs" "$binary" kubecast
mkdir -p "$(dirname "$archive")"
rm -f "$archive"

build=(--quiet --platform "$platform" --file "$root/deploy/Dockerfile" --tag "$name" "$scratch/context")
case ${BUILDER:-buildah} in
  docker)
    docker build "${build[@]}"
    docker save --output "$archive" "$name"
    ;;
  buildah)
    "$root/scripts/setup.sh" buildah
    # Storage of its own, which works on any file system and leaves nothing behind.
    printf '[network]\nnetwork_config_dir = "%s"\n' "$scratch" >"$scratch/containers.conf"
    buildah=(env "CONTAINERS_CONF=$scratch/containers.conf"
      buildah --root "$scratch/root" --runroot "$scratch/run" --storage-driver vfs)
    "${buildah[@]}" bud --pull-never --isolation chroot --timestamp 0 "${build[@]}" >/dev/null
    "${buildah[@]}" push --quiet "$name" "docker-archive:$archive:$name"
    ;;
  *) die "BUILDER must be docker or buildah, not $BUILDER" ;;
esac
echo "$name is in $archive ($(($(stat -c %s "$archive") / 1000000)) MB)"
