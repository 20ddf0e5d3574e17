# shellcheck shell=bash
# Makes images out of this machine's programs, so that none has to be pulled.

# add_program ROOTFS PROGRAM [NAME]: copies it to /bin, its libraries to /lib, and its loader to where it expects that.
add_program() {
  local rootfs=$1 name arrow path libraries
  install -D -m 755 "$2" "$rootfs/bin/${3:-${2##*/}}"
  libraries=$(ldd "$2" 2>/dev/null) || return 0 # It is static.
  while read -r name arrow path _; do
    if [[ $name == /* ]]; then
      install -D -m 755 "$name" "$rootfs$name"
    elif [[ $arrow == '=>' ]]; then
      [[ $path == /* ]] || { echo "$2 needs $name, which is missing" >&2; return 1; }
      install -D -m 755 "$path" "$rootfs/lib/$name"
    fi
  done <<<"$libraries"
}

# pack_image ROOTFS NAME ARCHIVE ENTRYPOINT...
pack_image() {
  local rootfs=$1 name=$2 archive=$3 tmp layer
  shift 3
  tmp=$(mktemp -d)
  tar -C "$rootfs" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf "$tmp/layer.tar" .
  layer=$(sha256sum "$tmp/layer.tar" | cut -d' ' -f1)
  printf '%s\n' "$@" | jq -R . | jq -s --arg layer "sha256:$layer" --arg machine "$(uname -m)" '{
    architecture: ({x86_64: "amd64", aarch64: "arm64"}[$machine] // $machine), os: "linux",
    rootfs: {type: "layers", diff_ids: [$layer]},
    config: {Entrypoint: ., Env: ["PATH=/bin", "LD_LIBRARY_PATH=/lib"]}}' >"$tmp/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$tmp/manifest.json"
  tar -C "$tmp" -cf "$archive" manifest.json config.json layer.tar
  rm -r "$tmp"
}
