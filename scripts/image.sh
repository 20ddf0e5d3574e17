#!/usr/bin/env bash
# Builds deploy/Dockerfile around a kubecast binary for this machine's architecture, with docker or buildah.
#
#   image.sh BINARY NAME:TAG ARCHIVE
#
# ARCHIVE is what `docker load`, `podman load`, `skopeo copy` and `ctr images import` read. BUILDER picks the tool.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# shellcheck source=scripts/cluster/archive.sh
source "$root/scripts/cluster/archive.sh"

(($# == 3)) || { echo "usage: image.sh BINARY NAME:TAG ARCHIVE" >&2; exit 2; }
binary=$1 name=$2 archive=$3
[[ $(uname) == Linux ]] || { echo "image.sh: the image holds this machine's binary, so build it on Linux" >&2; exit 1; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
add_program "$scratch/context/rootfs" "$binary" kubecast
mkdir -p "$(dirname "$archive")"
rm -f "$archive"

if [[ -z ${BUILDER:-} ]]; then
  BUILDER=buildah
  if ! command -v buildah >/dev/null && docker info >/dev/null 2>&1; then BUILDER=docker; fi
fi
case $BUILDER in
  docker)
    docker build --quiet --file "$root/deploy/Dockerfile" --tag "$name" "$scratch/context"
    docker save --output "$archive" "$name"
    ;;
  buildah)
    "$root/scripts/setup.sh" buildah
    # Storage of its own, which works on any file system and leaves nothing behind.
    printf '[network]\nnetwork_config_dir = "%s"\n' "$scratch" >"$scratch/containers.conf"
    buildah=(env "CONTAINERS_CONF=$scratch/containers.conf"
      buildah --root "$scratch/root" --runroot "$scratch/run" --storage-driver vfs)
    "${buildah[@]}" bud --quiet --pull-never --isolation chroot --timestamp 0 \
      --file "$root/deploy/Dockerfile" --tag "$name" "$scratch/context" >/dev/null
    "${buildah[@]}" push --quiet "$name" "docker-archive:$archive:$name"
    ;;
  *) echo "image.sh: BUILDER must be docker or buildah, not $BUILDER" >&2; exit 2 ;;
esac
echo "$name is in $archive ($(($(stat -c %s "$archive") / 1000000)) MB)"
