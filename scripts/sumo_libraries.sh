# shellcheck shell=sh
# Provides the shared libraries that SUMO's wheels link to but do not contain.

sumo_apt_packages="libgl1 libx11-6 libxext6 libxrender1 libexpat1 libatomic1"
# apt-get download does not resolve dependencies. These are the ones that the loader needs.
sumo_apt_dependencies="libglvnd0 libglx0 libxcb1 libxau6 libxdmcp6 libbsd0 libmd0"
sumo_conda_packages="libgl xorg-libx11 xorg-libxext xorg-libxrender libexpat libgcc"
sumo_failure_marker=$venv/sumo-libraries-failed
sumo_download_directory=$tools_directory/sumo-libraries

list_missing_libraries() {
    ldd "$site_packages/libsumo/_libsumo.so" "$site_packages/sumo/bin/sumo" 2>/dev/null |
        sed -n 's/^[[:space:]]*\(.*\) => not found$/\1/p' | sort -u
}

has_sumo_libraries() {
    [ -z "$(list_missing_libraries)" ]
}

needs_sumo_libraries() {
    [ ! -e "$sumo_failure_marker" ] && ! has_sumo_libraries
}

# Copies the missing libraries into the directories on the wheels' RPATH. Unlike LD_LIBRARY_PATH,
# that also works in an activated .venv, and affects no other program.
copy_missing_libraries() {
    previous_names=
    # Each pass can reveal the dependencies of the libraries that the previous pass copied.
    while names=$(list_missing_libraries) && [ -n "$names" ]; do
        [ "$names" != "$previous_names" ] || return 1
        previous_names=$names
        for name in $names; do
            source_path=$(find "$sumo_download_directory" -name "$name" | head -n 1)
            [ -n "$source_path" ] || continue
            for directory in "$site_packages/libsumo.libs" "$site_packages/eclipse_sumo.libs"; do
                cp -L "$source_path" "$directory/$name.tmp" &&
                    mv "$directory/$name.tmp" "$directory/$name"
            done
        done
    done
}

# Needs no privileges: the package lists and the cache are private.
extract_apt_packages() (
    has_command apt-get || exit 1
    log_message "downloading them into $venv with apt-get download, without root"
    directory=$sumo_download_directory
    mkdir -p "$directory/lists/partial" "$directory/cache" && cd "$directory" || exit 1
    set -- -qq -o "Dir::State::Lists=$directory/lists" -o "Dir::Cache=$directory/cache"
    apt-get "$@" update >/dev/null
    for package in $sumo_apt_packages $sumo_apt_dependencies; do
        apt-get "$@" download "$package" 2>/dev/null && dpkg -x "$package"_*.deb extracted
    done
    [ -d extracted ]
)

# shellcheck disable=SC2086 # the package lists are split into words
install_sumo_libraries() {
    needs_sumo_libraries || return 0 # another ./run installed them while this one waited
    log_message "SUMO needs these system libraries: $(list_missing_libraries | xargs)"
    rm -rf "$sumo_download_directory"
    { install_apt_packages $sumo_apt_packages && has_sumo_libraries; } ||
        { extract_apt_packages && copy_missing_libraries; } ||
        { create_conda_prefix "$sumo_download_directory" $sumo_conda_packages &&
            copy_missing_libraries; }
    rm -rf "$sumo_download_directory"
    has_sumo_libraries && return
    log_message "warning: could not install them, so only detection will work. On Debian or Ubuntu" \
        "run: sudo apt-get install -y $sumo_apt_packages. To retry, delete $sumo_failure_marker"
    touch "$sumo_failure_marker"
}
