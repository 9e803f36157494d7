# shellcheck shell=bash disable=SC2034  # the scripts that source this file use its variables
# What the scripts share: where things are, what to install, and how to build.
set -euo pipefail

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
venv=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep/venv
reports=$root/build/reports # JUnit XML, which says what was skipped

# Debian and Ubuntu packages. CUDA is not among them: the build uses a toolkit if it finds one.
build_packages=(build-essential cmake ninja-build pkg-config libyaml-dev libjansson-dev
    zlib1g-dev libxxhash-dev librandom123-dev libjpeg-dev libpng-dev libexif-dev libpcre2-dev
    libjson-c-dev libutf8proc-dev libcsv-dev libarchive-dev libzstd-dev liblzma-dev libbz2-dev
    nettle-dev libcurl4-openssl-dev libtiff-dev libwebp-dev)
demo_packages=("${build_packages[@]}" dataset-fashion-mnist)
test_packages=("${demo_packages[@]}" fortunes libcmocka-dev libopenmpi-dev openmpi-bin iproute2
    file groff-base locales python3-pytest python3-pytest-xdist python3-numpy python3-yaml
    python3-jsonschema python3-pil libdcmtk-dev)
lint_packages=(clang-format clang-tidy git jq shellcheck mingw-w64-x86-64-dev)
venv_packages=(python3-venv python3-dev) # torch.compile needs Python's headers

say() {
    printf '%s\n' "$*" >&2
}

# Installs those of the named packages that are missing, or says how to and stops.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. Going on as if it had the equivalents of: $*"
        return
    fi
    local package missing=()
    for package; do
        dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
            grep -x installed >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    local install=(install --yes --no-install-recommends "${missing[@]}")
    if command -v "${as_root[0]}" >/dev/null; then
        say "Installing ${missing[*]}"
        # One unreachable repository fails the update, yet the others may have all that is needed.
        "${as_root[@]}" apt-get -qq update >&2 || true
        "${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=120 "${install[@]}" >&2 && return
    fi
    say "Some packages are missing. Run this as root, then try again:"
    say "    apt-get update && apt-get ${install[*]}"
    exit 1
}

# build PRESET [TARGET]. Standard output is left to the caller's results.
build() {
    (cd "$root" && cmake --preset "$1" && cmake --build --preset "$1" --target "${2:-all}") >&2
}
