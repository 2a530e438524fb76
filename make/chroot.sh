# For the scripts that rehearse in a bare Debian 12. They need root and debootstrap.

# Makes $2 a fresh copy of the bare system that is kept in the folder $1.
fresh_system() {
  mkdir -p "$1"
  [ -x "$1/bare/usr/bin/apt-get" ] || debootstrap --variant=minbase bookworm "$1/bare" >/dev/null
  rm -rf --one-file-system "$2"
  cp -a "$1/bare" "$2"
}

# Runs the shell text $2 in the system $1. The mounts end with their namespace.
inside() {
  unshare --mount --pid --fork bash -euc 'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"
    exec chroot "$0" env -i DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin sh -euc "$1"' "$@"
}
