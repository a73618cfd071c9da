# shellcheck shell=bash
# Sourced by ./dev. Installs the environments of tools/env/ into the user's cache folder.

QUERN_CACHE=${QUERN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/quern}
export QUERN_CACHE

package_manager() {
  command -v micromamba || command -v mamba || command -v conda || {
    echo "./dev needs micromamba, mamba or conda on PATH. To get one, see" >&2
    echo "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    return 1
  }
}

# Prints the folder of environment $1, installing it first if need be. The folder is named
# after the file's content, so a changed pin never meets stale build results.
environment() {
  local file=tools/env/$1.yml prefix manager
  prefix=$QUERN_CACHE/env/$1-$(sha256sum "$file" | cut -c1-12)
  mkdir -p "$QUERN_CACHE/env"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    manager=$(package_manager) || exit
    echo "Installing the $1 environment into $prefix" >&2
    rm -rf "$prefix"
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
      "$manager" env create --quiet --prefix "$prefix" --file "$file" >&2 || exit
    touch "$prefix/.complete"
  ) 9>"$prefix.lock" || return
  echo "$prefix"
}
