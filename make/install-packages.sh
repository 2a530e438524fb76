#!/bin/sh
# Finds what the named groups (the table's first column) lack. Installs it where there is
# apt-get, and lists it elsewhere.
set -eu

# group, how to look, what to look for, Debian's package
needs='
build   program        make          make
build   program        cc            gcc
build   program        pkg-config    pkg-config
build   header         stdio.h       libc6-dev
build   library        lua5.4        liblua5.4-dev
build   library        jansson       libjansson-dev
build   library        yaml-0.1      libyaml-dev
build   library        libpcre2-8    libpcre2-dev
build   library        libutf8proc   libutf8proc-dev
build   library        libcurl       libcurl4-openssl-dev
build   library        libedit       libedit-dev
build   library        libzmq        libzmq3-dev
build   header         zlib.h        zlib1g-dev
build   header         zstd.h        libzstd-dev
build   header         snappy-c.h    libsnappy-dev
build   header         lz4.h         liblz4-dev
build   library        libbrotlidec  libbrotli-dev
build   header         stb/stb_image.h libstb-dev
build   library        libjpeg       libjpeg-dev
build   program        mpirun        openmpi-bin
build   certificates   root          ca-certificates
build   lua_module     lpeg          lua-lpeg
test    lua_module     luaunit       lua-unit
test    lua_module     socket        lua-socket
test    program        c++           g++
test    program        tmux          tmux
test    program        bwrap         bubblewrap
lint    program        clang-format  clang-format
lint    program        clang-tidy    clang-tidy
lint    program        luacheck      lua-check
long    program        ssh           openssh-client
long    program        sshd          openssh-server
long    program        sshpass       sshpass
test    program        ip            iproute2
long    program        ping          iputils-ping
long    library        ompi-c        libopenmpi-dev
long    program        luarocks      luarocks
long    program        clang         clang
long    program        chromium      chromium
long    program        qemu-aarch64  qemu-user
long    arm_compiler   gcc           gcc-aarch64-linux-gnu
long    arm_compiler   libc          libc6-dev-arm64-cross
python  python_module  ensurepip     python3-venv
chroot  program        debootstrap   debootstrap
cover   program        lcov          lcov
cover   program        luac5.4       lua5.4
deb     program        dpkg-shlibdeps dpkg-dev
bench   program        cmake         cmake
bench   program        c++           g++
'

has_program() { command -v "$1" || [ -x "/usr/sbin/$1" ]; }
has_header() { echo "#include <$1>" | cc -E -; }
has_arm_compiler() { echo "#include <stdio.h>" | aarch64-linux-gnu-gcc -E -; }
has_library() { pkg-config --exists "$1"; }
has_python_module() { python3 -c "import $1"; }
has_certificates() { any_exists /etc/ssl/certs/ca-*.crt /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem; }
has_lua_module() {
  any_exists /usr/share/lua/5.4/"$1".lua /usr/local/*/lua/5.4/"$1".* /usr/lib*/lua/5.4/"$1".so \
    /usr/lib/*/lua/5.4/"$1".so
}

any_exists() {
  for path; do
    if [ -e "$path" ]; then return 0; fi
  done
  return 1
}

# Prints a line for each thing that is lacking: its package, then what it is.
find_missing() {
  echo "$needs" | while read -r group kind name package; do
    case " $* " in *" ${group:-none} "*)
      "has_$kind" "$name" >/dev/null 2>&1 </dev/null || echo "$package ($kind $name)" ;;
    esac
  done
}

give_up() {
  printf 'rille needs these, given with their names in Debian:\n%s\n%s\n' "$missing" "$1" >&2
  exit 1
}

missing=$(find_missing "$@")
[ -n "$missing" ] || exit 0
has_program apt-get >/dev/null || give_up "Install them with this system's package manager."

packages=$(echo "$missing" | cut -d ' ' -f 1 | paste -s -d ' ')
as_root=
if [ "$(id -u)" != 0 ]; then
  has_program sudo >/dev/null || give_up "As root, run: apt-get install $packages"
  as_root=sudo
fi
echo "installing system packages${as_root:+, through sudo}: $packages" >&2
apt_get() {
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120 "$@"
}
# One source that is out of reach fails the update, though the packages may not come from it.
apt_get update || true
apt_get install --yes --no-install-recommends $packages >/dev/null ||
  give_up "apt-get could not install them."

missing=$(find_missing "$@")
[ -z "$missing" ] || give_up "They are installed, but were not found."
