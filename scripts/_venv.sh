# Sourced by the other scripts: makes or refreshes the virtual environment, and sets $python.
# Usage: prepare [EXTRA]

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$root/.venv/bin/python

prepare() {
    local stamp=$root/.venv/installed-${1:-base}
    cmp -s "$root/pyproject.toml" "$stamp" && return
    if [ ! -x "$python" ]; then
        local base=${PYTHON:-python3}
        if ! "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "torch_logreg needs Python 3.11 or later. Set PYTHON to one." >&2
            exit 2
        fi
        "$base" -m venv "$root/.venv"
    fi
    echo "Installing into $root/.venv. This is done once." >&2
    # The version that is tested. Installing it first keeps pip from choosing another.
    "$python" -c 'import importlib.metadata as m; m.version("torch")' 2>/dev/null ||
        "$python" -m pip install --quiet "torch==2.13.0" >&2
    "$python" -m pip install --quiet --editable "$root${1:+[$1]}" >&2
    cp "$root/pyproject.toml" "$stamp"
}
