#!/bin/sh
# Installs nodectl into its own Python virtual environment, unless it is already installed.
set -eu
source={{ site.source | shell }}
home=/opt/nodectl
umask 022
[ ! -f /etc/nodectl/environment ] || { set -a; . /etc/nodectl/environment; set +a; }

find_python() {
  for python in python3 python3.13 python3.12 python3.11; do
    "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
  done
  return 1
}

add_packages() {  # $1 is the name on Debian and Ubuntu; $2 on Amazon Linux and RHEL.
  if command -v apt-get >/dev/null; then
    apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy "$1"
  else
    dnf install -qy "$2"
  fi
}

if ! "$home/bin/nodectl" --version >/dev/null 2>&1; then
  find_python || add_packages python3-venv python3.11 || true
  find_python || { echo "nodectl needs Python 3.11 or newer, with venv" >&2; exit 1; }
  "$python" -m venv --clear "$home"
  pip="$home/bin/pip install --quiet --disable-pip-version-check"
  if [ -d "$source" ]; then
    # Use no package index: nodectl is not on PyPI, and a private subnet cannot reach one.
    $pip --no-index --find-links "$source" nodectl
  else
    case $source in git+*) command -v git >/dev/null || add_packages git git ;; esac
    $pip "$source"
  fi
fi
# Link into /usr/bin, because sudo on RHEL does not search /usr/local/bin.
ln -sf "$home/bin/nodectl" /usr/bin/nodectl
