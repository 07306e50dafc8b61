#!/usr/bin/env bash
# Makes nats-server, promtool, helm, weed, java, chromium, bwrap or podman available: from PATH, else from Debian's,
# conda-forge's or Homebrew's package. The first four are one file each, which goes into .tools/bin and needs no root.
# weed is SeaweedFS, which is the tests' S3 server.
# nats-server-newest is the version that the Helm chart pins, from Debian's testing or unstable suite. Once Debian has
# dropped that version, it is the one that took its place.
set -euo pipefail
program=$1
root=$(cd "$(dirname "$0")/../.." && pwd)
tools=$root/.tools
file=${program%-newest}
package=${file/promtool/prometheus}

has() { PATH=$PATH:/usr/sbin:$tools/bin command -v "$1" >/dev/null; }

if [[ $program == *-newest ]]; then
  pinned=$(sed -n 's|^  nats: .*/nats:\([0-9.]*\).*|\1|p' "$root/helm/waystate/values.yaml")
  has "$program" && [[ $(PATH=$PATH:$tools/bin "$program" -v) == *" v$pinned" ]] && exit 0
else
  has "$program" && exit 0
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache" "$tools/bin"

if has apt-get && [[ $file == nats-server || $program == promtool ]]; then
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Retries=1 -o Acquire::http::Timeout=20)
  cd "$work"
  if [[ $program == *-newest ]]; then
    for suite in testing unstable; do
      echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main"
    done >newest.list
    apt+=(-o "Dir::Etc::SourceList=$work/newest.list" -o Dir::Etc::SourceParts=/dev/null -o Acquire::Languages=none)
  fi
  "${apt[@]}" update
  if apt-cache "${apt[@]:1}" show "$program" >/dev/null 2>&1; then package=$program; fi # Newer releases have promtool apart.
  if [[ $program == *-newest ]]; then
    package+=$(apt-cache "${apt[@]:2}" madison "$package" | awk -v v="$pinned-" 'index($3, v) == 1 && !n++ {print "=" $3}')
  fi
  "${apt[@]}" download "$package"
  dpkg-deb -x ./*.deb unpacked
  mv -f unpacked/usr/*bin/"$file" "$tools/bin/$program"
elif has apt-get && [[ $program != @(helm|weed) && $(id -u) == 0 ]]; then
  apt-get -qq update
  case $program in
    java) packages=(default-jre-headless) ;;
    bwrap) packages=(bubblewrap python3) ;;
    podman) packages=(podman runc) ;; # Its other runtime, crun, refuses a machine that has both versions of cgroups.
    *) packages=("$program") ;;
  esac
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${packages[@]}"
elif has micromamba && [[ $program == @(helm|weed) ]]; then
  [[ $program == helm ]] && package=kubernetes-helm=4.2 || package=seaweedfs
  micromamba create --yes --quiet --prefix "$work/conda" --channel conda-forge "$package"
  cp "$work/conda/bin/$program" "$tools/bin/"
elif has brew && [[ $program != @(chromium|bwrap|podman|*-newest) ]]; then
  package=${package/#weed/seaweedfs}
  brew install "${package/#java/openjdk}"
  [[ $program != java ]] || ln -sf "$(brew --prefix openjdk)/bin/java" "$tools/bin/"
else
  echo "cannot install $program here; install it with your system's package manager" >&2
  exit 1
fi
