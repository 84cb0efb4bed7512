# How ./dev gets its system packages and Python environments. Sourced, from the clone's root.

DEV_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/rushlight-dev

BUILD_PACKAGES=(ca-certificates binutils ccache clang-19 cmake lld-19 llvm-19-dev ninja-build
  patchelf libeigen3-dev libfmt-dev libgloo-dev libsleef-dev libxxhash-dev)
MLIR_PACKAGES=(libmlir-19 mlir-19-tools)
OPENCL_PACKAGES=(ocl-icd-opencl-dev pocl-opencl-icd)
CHECK_PACKAGES=(clang-format-19 clang-tidy-19 clang-tools-19 libgtest-dev qemu-user
  "${MLIR_PACKAGES[@]}" "${OPENCL_PACKAGES[@]}")

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  echo "dev: $*" >&2
  exit 1
}

# need_system PACKAGE...: installs those of the Debian packages that are missing.
need_system() {
  if ! command -v dpkg-query >/dev/null; then
    echo "dev: no apt here; assuming that you have the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing system packages with apt-get: ${missing[*]}"
  # One unreachable source fails the update, although the others may have all that we need.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
    -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >/dev/null
}

# The real file behind an interpreter, which its virtual environments share.
base_interpreter() {
  "$1" -I -c 'import os, sys; print(os.path.realpath(sys._base_executable))' 2>/dev/null
}

# Sets BASE_PYTHON to an interpreter that can make environments and build extensions.
need_python() {
  [ -z "${BASE_PYTHON:-}" ] || return 0
  [ -n "${PYTHON:-}" ] || command -v python3 >/dev/null || need_system python3
  local python=${PYTHON:-python3}
  BASE_PYTHON=$(base_interpreter "$python") &&
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    die "$python is not Python 3.11 or newer; name one that is with PYTHON="
  local lacks='
import importlib.util, os, sys, sysconfig
name = "python%d.%d" % sys.version_info[:2]
if not importlib.util.find_spec("ensurepip"):
    print(name + "-venv")
if not os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h")):
    print(name + "-dev")'
  local packages
  mapfile -t packages < <("$BASE_PYTHON" -I -c "$lacks")
  [ ${#packages[@]} = 0 ] || need_system "${packages[@]}"
}

# need_interpreter NAME: makes the environment NAME, and sets ENV_PYTHON, ECOSYSTEM_PYTHON or
# REFERENCE_PYTHON to its interpreter. Only `reference` ever has PyTorch.
need_interpreter() {
  need_python
  local folder=$DEV_CACHE/$1
  if [ -e "$folder/bin/python" ] && [ "$(base_interpreter "$folder/bin/python")" != "$BASE_PYTHON" ]; then
    folder+=-$(sha256sum <<<"$BASE_PYTHON" | cut -c1-8)
  fi
  local python=$folder/bin/python
  printf -v "${1^^}_PYTHON" %s "$python"
  if [ ! -e "$python" ] || [ ! -e "$folder/bin/pip" ]; then
    say "Creating the Python environment $folder"
    "$BASE_PYTHON" -m venv --clear "$folder"
  fi
}

# need_environment NAME GROUP [PIP_OPTIONS]: also installs a dependency group of pyproject.toml.
need_environment() {
  need_interpreter "$1"
  local variable=${1^^}_PYTHON group=$2 pins
  local python=${!variable}
  local folder=${python%/bin/python}
  local stamp=$folder/installed-$group
  pins=$("$python" -I scripts/dependency_group.py "$group")
  [ ! -f "$stamp" ] || [ "$(<"$stamp")" != "$pins" ] || return 0
  say "Installing into $folder with pip: $pins"
  # shellcheck disable=SC2086 # One word for each pin.
  "$python" -I -m pip install --quiet --disable-pip-version-check "${@:3}" $pins
  echo "$pins" >"$stamp"
}
