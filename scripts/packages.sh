# Sourced by setup.sh. Defines the functions that install system packages.

# Installs those of the named Debian packages that are missing, or prints the line that does.
need_packages() {
    command -v dpkg-query >/dev/null || return 0
    local package missing=()
    for package in "$@"; do
        # Newer releases renamed some libraries with the suffix t64.
        [[ $(dpkg-query -W -f='${Status}\n' "$package" "${package}t64" 2>/dev/null) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        echo "Some system packages are missing. Run this line, then try again:" >&2
        echo "sudo apt-get update && sudo apt-get install -y ${missing[*]}" >&2
        return 1
    fi
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

# The tests open our TIFF files with ImageJ's own opener. Java needs its compiler to run a source file.
need_imagej() {
    need_packages imagej
    command -v javac >/dev/null || need_packages default-jdk-headless
}

need_display_libraries() {
    need_packages xvfb xauth libegl1 libgl1 libgl1-mesa-dri libglib2.0-0 libdbus-1-3 libfontconfig1 \
        fonts-dejavu-core libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0
}
