#!/usr/bin/env bash
# Provides the OVN programs that the tests run, as launchers in $KUBECAST_CACHE/bin with the database schemas in
# ../share/ovn. The OVN on PATH is used if there is one. Otherwise Debian's packages are unpacked, never installed:
# installing them needs root and starts system services.
set -euo pipefail

cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
mkdir -p "$cache/bin" "$cache/share/ovn"
cache=$(cd "$cache" && pwd -P)
programs=(ovsdb-server ovsdb-tool ovn-northd ovn-nbctl ovn-trace)
schemas=(ovn-nb.ovsschema ovn-sb.ovsschema)

die() {
  echo "setup-ovn: $*" >&2
  exit 1
}

works() {
  local name
  for name in "${programs[@]}"; do "$cache/bin/$name" --version >/dev/null 2>&1 || return 1; done
  for name in "${schemas[@]}"; do [[ -r $cache/share/ovn/$name ]] || return 1; done
}

# Prints where the OVN under the prefix $1 keeps the program $2.
program_in() {
  if [[ -x $1/bin/$2 ]]; then echo "$1/bin/$2"; elif [[ -x $1/sbin/$2 ]]; then echo "$1/sbin/$2"; else return 1; fi
}

# Points the launchers at the OVN under the prefix $1, whose missing libraries are on the search path $2.
link_to() {
  local prefix=$1 libraries=${2:-} name path
  for name in "${programs[@]}"; do
    path=$(program_in "$prefix" "$name") || return 1
    rm -f "$cache/bin/$name"
    # A link where that is enough: the benchmark times ovn-nbctl, and must not time a shell with it.
    if "$path" --version >/dev/null 2>&1; then
      ln -s "$path" "$cache/bin/$name"
    else
      printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$libraries" "$path" >"$cache/bin/$name"
      chmod +x "$cache/bin/$name"
    fi
  done
  for name in "${schemas[@]}"; do ln -sf "$prefix/share/ovn/$name" "$cache/share/ovn/$name"; done
  works
}

# Fetches ovn-central and the dependencies this machine lacks. apt works in a folder of ours, so it needs no root
# and leaves the machine's package lists alone.
unpack() {
  local root=$1 package
  command -v apt-get >/dev/null || die "install OVN first; these programs are needed: ${programs[*]}"
  work=$(mktemp -d "$cache/ovn-download.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/lists/partial" "$work/archives/partial"
  local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o Debug::NoLocking=1
    -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3)
  "${apt[@]}" update || die "cannot fetch the package lists"
  "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends \
    ovn-central ovn-common openvswitch-common || die "cannot download ovn-central"
  rm -rf "$root"
  for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
}

if works; then exit 0; fi
rm -f "$cache/bin/ovn-northd"
if installed=$(command -v ovn-northd); then
  link_to "${installed%/*/*}" || die "the OVN on PATH lacks one of: ${programs[*]} ${schemas[*]}"
  exit 0
fi

echo "setup-ovn: unpacking OVN under $cache/ovn"
unpack "$cache/ovn"
libraries=$(find "$cache/ovn" -name 'lib*.so*' -printf '%h\n' | sort -u | paste -sd:)
link_to "$cache/ovn/usr" "$libraries" || die "the unpacked programs do not run; try $cache/bin/ovn-northd --version"
