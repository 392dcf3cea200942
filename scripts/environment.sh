# shellcheck shell=sh
# Creates .venv, and keeps its packages at the pinned versions.

expected_stamp="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"

is_environment_current() {
    [ -x "$venv/bin/python" ] && [ "$(cat "$venv/installed" 2>/dev/null)" = "$expected_stamp" ]
}

# Fails if the first installation was interrupted or the interpreter is gone. Also fails after a
# move or a copy of the checkout, because scripts such as pip name their interpreter's old path.
is_environment_reusable() {
    [ ! -e "$venv/incomplete" ] || return 1
    pip_directory=$("$venv/bin/pip$python_version" --version 2>/dev/null |
        sed 's/^pip [^ ]* from \(.*\) (python .*)$/\1/')
    # shellcheck disable=SC3013 # -ef is in POSIX.1-2024, dash and BusyBox
    [ "$pip_directory" -ef "$site_packages/pip" ]
}

# uv is much faster than pip, but does not read pip's configuration of a private index.
install_packages_with_uv() {
    "$venv/bin/python" -m pip config list | grep -Eq '\.(index-url|no-index)=' && return 1
    "$venv/bin/python" -m pip install -q "$(get_uv_requirement)" || return 1
    # With PYTHONDONTWRITEBYTECODE, every later import would compile its module again.
    "$venv/bin/uv" pip install -q -p .venv ${PYTHONDONTWRITEBYTECODE:+--compile-bytecode} "$@" &&
        return
    log_message "uv failed; retrying with pip"
    return 1
}

install_environment() {
    is_environment_current && return # another ./run installed it while this one waited
    export PIP_DISABLE_PIP_VERSION_CHECK=1
    if ! is_environment_reusable; then
        python_path=$(find_or_download_python) || return
        log_message "creating $venv with $python_path"
        # shellcheck disable=SC2015 # any failure is fatal
        mkdir -p "$venv" && find "$venv/" -mindepth 1 -delete && touch "$venv/incomplete" &&
            "$python_path" -m venv "$venv" ||
            exit_with_error "could not create $venv; correct the error above and run this again"
    fi
    log_message "installing roadjax and its pinned dependencies into $venv"
    cd "$root" || return
    rm -f "$venv/installed" "$sumo_failure_marker"
    set -- -c constraints.txt -e '.[dev]'
    install_packages_with_uv "$@" || "$venv/bin/python" -m pip install -q "$@" ||
        exit_with_error "could not install the packages; correct the error above and run this again"
    rm -f "$venv/incomplete"
    printf '%s\n' "$expected_stamp" >"$venv/installed"
}
