#!/bin/bash
# Has an ordinary user of a bare Debian 12 clone the last commit and type the README's first commands.
# The user then installs rille at home, deletes the clone, and trains in another folder.
# usage: test-readme.sh FOLDER
set -euo pipefail
folder=$(realpath -m "$1")
system=$folder/readme
source make/chroot.sh

fresh_system "$folder" "$system"
git clone --quiet --bare "file://$PWD" "$system/srv/rille.git"
# The hub may be reached through a proxy, whose certificate only this machine trusts.
install -D -t "$system/usr/local/share/ca-certificates" /usr/local/share/ca-certificates/* 2>/dev/null || true
inside "$system" 'apt-get update; apt-get install --yes --no-install-recommends git make sudo
  echo "127.0.0.1 localhost $(uname -n)" >/etc/hosts
  useradd --create-home stranger; chown -R stranger /srv/rille.git
  echo "stranger ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/stranger' >"$folder/readme.log" 2>&1

{
  echo 'git clone --quiet file:///srv/rille.git; cd rille'
  awk '/^```/ { fences++; next } fences == 1' README.md
  echo 'make install PREFIX="$HOME/.local"; cd; rm -rf rille; mkdir elsewhere; cd elsewhere'
  echo '~/.local/bin/rille demo --steps 1 --out run; test -s run/model/model.safetensors'
} >"$system/tmp/typed"
inside "$system" 'su --login stranger -c "bash -eux /tmp/typed"'
echo "the README's commands work, and rille trains without its checkout"
