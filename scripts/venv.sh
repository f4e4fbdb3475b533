# Sourced by the other scripts. `use_venv NAME [EXTRAS]` installs this checkout in .venv-NAME,
# again whenever its requirements change, and sets $bin to that environment's programs.

find_python() {
    for candidate in ${PYTHON:+"$PYTHON"} python3 python python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "callboard needs Python 3.11 or later: install it, or set PYTHON to its path." >&2
    return 2
}

use_venv() {
    venv="$root/.venv-$1"
    bin="$venv/bin"
    wanted="$root ${2:-} $(cat "$root/setup.cfg" "$root/pyproject.toml" | cksum)"
    if [ "$(cat "$venv/installed" 2>/dev/null)" = "$wanted" ] && "$bin/python" -c '' 2>/dev/null; then
        return
    fi
    python=$(find_python)
    echo "Installing into $venv ..." >&2
    "$python" -m venv --clear "$venv" >&2
    "$bin/python" -m pip install --quiet --disable-pip-version-check -e "$root${2:+[$2]}" >&2
    echo "$wanted" >"$venv/installed"
}
