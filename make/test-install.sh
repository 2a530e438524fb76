#!/bin/bash
# Follows the Containerfile's steps in bare chroots of Debian 12, and then has an ordinary user train
# from the package, with no checkout.
# usage: test-install.sh FOLDER
set -euo pipefail
folder=$(realpath -m "$1")
source make/chroot.sh

# Runs the RUN lines of the Containerfile's stage $1.
run_stage() {
  awk -v stage="$1" '/^FROM/ { at++ } at == stage && sub(/^RUN /, "")' Containerfile |
    while read -r line; do inside "$folder/$1" "$line" </dev/null >"$folder/$1.log"; done
}

fresh_system "$folder" "$folder/1"
fresh_system "$folder" "$folder/2"
git clone --quiet "file://$PWD" "$folder/1/source"
run_stage 1
cp "$folder"/1/source/build/rille_*.deb "$folder/2/tmp"
run_stage 2

if compgen -G "$folder/2/etc/ssh/ssh_host_*"; then
  echo "the image holds keys" >&2
  exit 1
fi
cp -R tests/fixtures/models/llama "$folder/2/opt/model"
inside "$folder/2" 'cd /home/rille; ssh-keygen -A; /usr/sbin/sshd -t
  su rille -c "rille grpo --model /opt/model --data arithmetic --max-new-tokens 8 --steps 2 --ranks 2 --out run"
  test -s run/model/model.safetensors'
echo "the package trains as an ordinary user"
