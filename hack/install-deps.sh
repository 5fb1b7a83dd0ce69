#!/usr/bin/env bash
# Installs what the demo and the tests run: a control plane into bin/kube, and the Debian
# packages named as PROGRAM=PACKAGE arguments for programs that are missing.
set -euo pipefail

kubernetes=1.34.3
export PATH=$PATH:/usr/sbin

die() { echo "$*" >&2; exit 1; }

[[ $(uname) == Linux ]] || die "The demo and the tests need Linux: each pod gets a loopback address of its own."

if [[ $(bin/kube/bin/kube-apiserver --version 2>/dev/null) != *"v$kubernetes"* ]]; then
  command -v micromamba >/dev/null || die "Install micromamba first: it fetches etcd and Kubernetes from conda-forge."
  micromamba create --yes --prefix "$PWD/bin/kube" --channel conda-forge etcd kubernetes-{server,client}="$kubernetes"
fi

packages=()
for need; do
  command -v "${need%=*}" >/dev/null || packages+=("${need#*=}")
done
if ((${#packages[@]})); then
  command -v apt-get >/dev/null || die "Install these with your package manager first: ${packages[*]}"
  sudo=(); ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${packages[*]}"
  "${sudo[@]}" apt-get update -qq || true # one unreachable source must not stop the install
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${packages[@]}"
fi
