# shellcheck shell=sh
# Finds or downloads the interpreter that .python-version names. Functions print paths on stdout.

conda_python_prefix=$tools_directory/conda-python
uv_python_directory=$tools_directory/uv-python

# Prints the interpreter's real path if it can create the environment. This rejects broken pyenv
# shims, builds without ensurepip, and free-threaded builds, for which there are no wheels.
probe_python() {
    "$1" -I -c '
import ensurepip, os, sys, venv
if "%d.%d%s" % (*sys.version_info[:2], sys.abiflags) != sys.argv[1]:
    sys.exit(1)
print(os.path.realpath(sys.executable))' "$python_version" 2>/dev/null
}

# find_on_path PREDICATE NAME...
# Calls PREDICATE on every match in PATH, not only the first, until it succeeds.
find_on_path() (
    predicate=$1
    shift
    set -f
    IFS=:
    for name; do
        for directory in $PATH; do
            [ -x "$directory/$name" ] && $predicate "$directory/$name" && exit 0
        done
    done
    exit 1
)

find_python() (
    find_on_path probe_python "python$python_version" python3 && exit 0
    user_uv_directory=${UV_PYTHON_INSTALL_DIR:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/uv/python}
    for prefix in "${PYENV_ROOT:-${HOME:-}/.pyenv}/versions/$python_version"* \
        "$user_uv_directory/cpython-$python_version"* \
        "$uv_python_directory/cpython-$python_version"*; do
        probe_python "$prefix/bin/python$python_version" && exit 0
    done
    [ -e "$conda_python_prefix/complete" ] && probe_python "$conda_python_prefix/bin/python3"
)

download_python_with_conda() {
    abi_tag=cp$(echo "$python_version" | tr -d .)
    create_conda_prefix "$conda_python_prefix" "python=$python_version.*=*_$abi_tag" &&
        touch "$conda_python_prefix/complete"
}

# Runs outside the checkout, where .python-version would make every pyenv shim fail.
probe_pip() {
    (cd / && "$1" -m pip --version) >/dev/null 2>&1 && echo "$1"
}

find_or_install_uv() (
    uv --version >/dev/null 2>&1 && echo uv && exit 0
    pip_python=$(find_on_path probe_pip python3 python) || {
        install_apt_packages python3-pip >&2 && pip_python=$(find_on_path probe_pip python3)
    } || exit 1
    log_message "installing uv into $tools_directory with pip"
    rm -rf "$tools_directory/uv"
    cd / && "$pip_python" -m pip install -q --only-binary=uv --target "$tools_directory/uv" \
        "$(get_uv_requirement)" >&2 && echo "$tools_directory/uv/bin/uv"
)

get_uv_requirement() {
    grep '^uv==' "$root/constraints.txt"
}

download_python_with_uv() {
    uv_path=$(find_or_install_uv) || return 1
    log_message "downloading Python $python_version into $tools_directory with uv"
    UV_PYTHON_INSTALL_BIN=0 UV_HTTP_RETRIES=${UV_HTTP_RETRIES:-1} \
        UV_HTTP_CONNECT_TIMEOUT=${UV_HTTP_CONNECT_TIMEOUT:-10} \
        "$uv_path" python install --install-dir "$uv_python_directory" "$python_version"
}

find_or_download_python() {
    if [ -n "${PYTHON:-}" ]; then
        probe_python "$PYTHON" && return
        exit_with_error "PYTHON=$PYTHON is not Python $python_version with venv and ensurepip;" \
            "correct it, or unset it to let ./run find or download one"
    fi
    find_python && return
    log_message "roadjax needs Python $python_version, which was not found"
    download_python_with_conda >&2 && find_python && return
    download_python_with_uv >&2 && find_python && return
    exit_with_error "could not download Python $python_version; put micromamba or conda on PATH," \
        "or name an interpreter, as in PYTHON=/opt/python/bin/python3 $0 ..."
}
