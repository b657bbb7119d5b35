# Sourced by the other scripts. Creates .venv from constraints.txt, and defines need_display_libraries.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/packages.sh

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3.11 python3 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or later is needed, and 3.11 for DGL. Install it, or set PYTHON to its path." >&2
    return 1
}

wanted=$(pwd; cat pyproject.toml constraints.txt)
if [[ $wanted != "$(cat .venv/installed 2>/dev/null)" ]]; then
    echo "Setting up .venv. This takes a few minutes, once." >&2
    python=$(find_python)
    "$python" -c 'import ensurepip' 2>/dev/null || need_packages "$(basename "$python")-venv"
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
    echo "$wanted" >.venv/installed
fi
