#!/usr/bin/env bash
# Runs the chart and the image on two real nodes.
#
#   run.sh ARCHIVE [CASE...]      ARCHIVE is from scripts/image.sh; a CASE is a file in cases/, all by default
#
# It starts a private cluster with scripts/cluster.sh. To use a disposable one of yours instead, set both of:
#
#   KUBECAST_TEST_KUBECONFIG      its kubeconfig
#   KUBECAST_TEST_LOAD            a command that loads the image archive after it into every node
#
# To add a case, add a file: lib.sh has what it can call. Cases share the cluster, and each can run alone.
set -euo pipefail
shopt -s inherit_errexit

(($# >= 1)) || { sed -n '2,9s/^# \{0,1\}//p' "$0" >&2; exit 2; }
archive=$(realpath -e "$1")
shift
cases=()
for case; do cases+=("$(realpath -e "$case")"); done
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
((${#cases[@]})) || cases=(tests/cluster/cases/*.sh)

cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
PATH=$cache/bin:$PATH:/usr/sbin:/sbin
source scripts/cluster/archive.sh
source tests/cluster/lib.sh

if [[ -n ${KUBECAST_TEST_KUBECONFIG:-} ]]; then
  : "${KUBECAST_TEST_LOAD:?must be set with KUBECAST_TEST_KUBECONFIG, for example to: kind load image-archive}"
elif ! reason=$(scripts/cluster.sh check 2>&1); then
  echo "skipped the cluster tests: ${reason#*: }; see CONTRIBUTING.md for how to use another cluster" >&2
  [[ -z ${CI:-} ]]
  exit
fi
scripts/setup.sh helm kubectl jq promtool busybox ip
scripts/setup-ovn.sh

# Not TMPDIR, which can be too long for a socket's path or lie where the nodes cannot see it.
WORK=$(mktemp -d /tmp/kubecast-cluster.XXXXXX)
export HELM_CONFIG_HOME=$WORK/helm HELM_CACHE_HOME=$WORK/helm HELM_DATA_HOME=$WORK/helm
# Helm's own variables would overrule the kubeconfig.
unset "${!HELM_KUBE@}" HELM_NAMESPACE HELM_DRIVER

finish() {
  local status=$?
  set +e
  if ((status != 0)) && [[ -v is_ours ]]; then describe_cluster >&2; fi
  if is_private; then
    [[ ! -d $WORK/cluster ]] || scripts/cluster.sh down "$WORK/cluster" || status=1
  elif [[ -v is_ours ]]; then
    remove_everything
  fi
  if ((status == 0)); then rm -rf "$WORK"; else echo "FAILED; the logs are in $WORK" >&2; fi
  exit "$status"
}
trap finish EXIT
trap 'exit 130' INT TERM

# The image under test with two tags, so that an upgrade has one to move to.
retag() {
  mkdir "$WORK/image"
  tar -C "$WORK/image" -xf "$archive" --exclude index.json --exclude oci-layout --exclude repositories
  tar -xOf "$archive" manifest.json |
    jq --arg name "$IMAGE" '.[0].RepoTags = [$name + ":first", $name + ":second"]' >"$WORK/manifest.json"
  mv -f "$WORK/manifest.json" "$WORK/image"
  (cd "$WORK/image" && tar -cf "$WORK/kubecast.tar" -- *)
}

# What the cases run beside kubecast: busybox, ip and OVN's servers.
pack_tools() {
  local rootfs=$WORK/tools applet program unpacked libraries=
  add_program "$rootfs" "$(command -v busybox)"
  for applet in $(busybox --list); do [[ $applet == @(busybox|ip) ]] || ln -s busybox "$rootfs/bin/$applet"; done
  add_program "$rootfs" "$(command -v ip)"
  for program in ovsdb-server ovsdb-tool ovn-northd; do
    # What setup-ovn.sh has unpacked may need its libraries, and then has a script in front of it.
    unpacked=
    if [[ -d $cache/ovn ]]; then
      unpacked=$(find "$cache/ovn" -path "*bin/$program" -print -quit)
      libraries=$(find "$cache/ovn" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:)
    fi
    LD_LIBRARY_PATH=$libraries add_program "$rootfs" "${unpacked:-$(command -v "$program")}"
  done
  mkdir "$rootfs/ovn" "$rootfs/tmp"
  cp -L "$cache"/share/ovn/*.ovsschema "$rootfs/ovn"
  pack_image "$rootfs" "$TOOLS" "$WORK/tools.tar" sh -c
}

if is_private; then scripts/cluster.sh up "$WORK/cluster"; fi
# Whatever is found later is then ours to delete.
taken=$(kubectl get namespaces,crds -o name | grep -E "/($NS|$TEST_NS)\$|\.($API_GROUPS)\$" || :)
[[ -z $taken ]] || fail "the cluster must be a fresh one, but it has:" "$taken"
read -r NODE1 NODE2 NODE1_IP NODE2_IP < <(kubectl get nodes -o json | jq -r '
  [.items[] | select(.spec.taints == null)][:2] | select(length == 2) |
  map(.metadata.name) + map(first(.status.addresses[] | select(.type == "InternalIP").address)) | join(" ")') ||
  fail "the cluster needs two nodes without taints"
is_ours=

retag
pack_tools
load_image "$WORK/kubecast.tar"
load_image "$WORK/tools.tar"
kubectl create namespace "$TEST_NS" >/dev/null
apply tools.yaml
kubectl -n "$TEST_NS" rollout status daemonset/tools --timeout "${PATIENCE}s" >/dev/null

for case in "${cases[@]}"; do
  began=$SECONDS
  echo "== ${case##*/}"
  (
    trap 'echo "failed at ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
    # shellcheck disable=SC1090 # Each case is checked by itself.
    source "$case"
    if is_installed; then nothing_was_forbidden; fi
  )
  echo "   passed in $((SECONDS - began)) s"
done
