#!/usr/bin/env bash
# Makes nats-server or java available: from PATH, else from Debian's or Homebrew's package.
# Debian's nats-server is one static file, so it is unpacked into .tools/bin, which needs no root.
set -euo pipefail
program=$1
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

if PATH=$PATH:/usr/sbin:$tools/bin command -v "$program" >/dev/null; then
  exit 0
elif command -v apt-get >/dev/null && [ "$program" = nats-server ]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/lists/partial" "$work/cache" "$tools/bin"
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Retries=1 -o Acquire::http::Timeout=20)
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" download nats-server && dpkg-deb -x ./*.deb unpacked)
  cp "$work/unpacked/usr/sbin/nats-server" "$tools/bin/"
elif command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
  apt-get -qq update && DEBIAN_FRONTEND=noninteractive apt-get -qq install -y default-jre-headless
elif command -v brew >/dev/null; then
  brew install "${program/#java/openjdk}"
  [ "$program" != java ] || { mkdir -p "$tools/bin" && ln -sf "$(brew --prefix openjdk)/bin/java" "$tools/bin/"; }
else
  echo "cannot install $program here; install it with your system's package manager" >&2
  exit 1
fi
