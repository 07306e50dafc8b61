#!/usr/bin/env bash
# Makes nats-server, promtool, helm, java or chromium available: from PATH, else from Debian's, conda-forge's or
# Homebrew's package. The first three are one file each, which goes into .tools/bin and needs no root.
# nats-server-newest is the one in Debian's unstable suite, which tests use beside the system's own.
set -euo pipefail
program=$1
tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
file=${program%-newest}
package=${file/promtool/prometheus}

has() { PATH=$PATH:/usr/sbin:$tools/bin command -v "$1" >/dev/null; }

has "$program" && exit 0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache" "$tools/bin"

if has apt-get && [[ $file == nats-server || $program == promtool ]]; then
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Retries=1 -o Acquire::http::Timeout=20)
  cd "$work"
  if [[ $program == *-newest ]]; then
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian sid main" >sid.list
    apt+=(-o "Dir::Etc::SourceList=$work/sid.list" -o Dir::Etc::SourceParts=/dev/null -o Acquire::Languages=none)
  fi
  "${apt[@]}" update
  if apt-cache "${apt[@]:1}" show "$program" >/dev/null 2>&1; then package=$program; fi # Newer releases have promtool apart.
  "${apt[@]}" download "$package"
  dpkg-deb -x ./*.deb unpacked
  cp unpacked/usr/*bin/"$file" "$tools/bin/$program"
elif has apt-get && [[ $program != helm && $(id -u) == 0 ]]; then
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${program/#java/default-jre-headless}"
elif has micromamba && [[ $program == helm ]]; then
  micromamba create --yes --quiet --prefix "$work/helm" --channel conda-forge kubernetes-helm=4.2
  cp "$work/helm/bin/helm" "$tools/bin/"
elif has brew && [[ $program != chromium && $program != *-newest ]]; then
  brew install "${package/#java/openjdk}"
  [[ $program != java ]] || ln -sf "$(brew --prefix openjdk)/bin/java" "$tools/bin/"
else
  echo "cannot install $program here; install it with your system's package manager" >&2
  exit 1
fi
