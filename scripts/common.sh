# shellcheck shell=sh
# Paths, logging, locking and package managers for ./run, which sets $root and sources this file.
# ./run calls these scripts' functions in conditions, where `set -e` has no effect.

python_version=$(cat "$root/.python-version")
venv=$root/.venv
site_packages=$venv/lib/python$python_version/site-packages
tools_directory=$root/.tools

log_message() {
    printf 'run: %s\n' "$*" >&2
}

exit_with_error() {
    log_message "$@"
    exit 2
}

has_command() {
    command -v "$1" >/dev/null
}

# Holds the lock until the calling subshell exits. Continues unlocked where flock is unsupported.
acquire_lock() {
    if ! mkdir -p "$tools_directory" 2>/dev/null || [ ! -w "$tools_directory" ]; then
        exit_with_error "cannot write to $tools_directory; use a clone that you own"
    fi
    exec 9>>"$tools_directory/lock"
    has_command flock || return 0
    flock --nonblock --conflict-exit-code 75 9 2>/dev/null
    if [ $? = 75 ]; then
        log_message "waiting for another ./run to finish installing"
        flock 9
    fi
}

# Installs packages system-wide, as root or through a sudo that needs no password.
install_apt_packages() (
    has_command apt-get || exit 1
    sudo_prefix=
    if [ "$(id -u)" != 0 ]; then
        sudo -n true 2>/dev/null || exit 1
        sudo_prefix="sudo -n "
    fi
    log_message "running ${sudo_prefix}apt-get install $*"
    $sudo_prefix apt-get update -qq # one unreachable source must not prevent the installation
    $sudo_prefix env DEBIAN_FRONTEND=noninteractive apt-get install -qqy \
        --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >/dev/null
)

# create_conda_prefix DIRECTORY PACKAGE...
# Uses only conda-forge. Removes the directory on failure.
create_conda_prefix() (
    prefix=$1
    shift
    for program in micromamba mamba conda; do
        has_command $program || continue
        log_message "installing $* from conda-forge with $program"
        rm -rf "$prefix"
        $program create -q -y -p "$prefix" --override-channels -c conda-forge "$@" && exit 0
        rm -rf "$prefix"
    done
    exit 1
)
