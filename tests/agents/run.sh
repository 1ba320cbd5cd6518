#!/usr/bin/env bash
# Run the real agents' tests with no network but loopback, and a private /tmp.
# Usage: run.sh [--quick] [pytest arguments]    --quick installs Claude alone, and runs only its quick cases.
# All of pytest is wrapped, because the server, the mock model and the agent must share one loopback.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ "${1:-}" != --inside ]; then
    agents=(claude codex gemini opencode)
    if [ "${1:-}" = --quick ]; then
        agents=(claude)
        set -- -m quick "${@:2}"
    fi
    set -- .venv/bin/pytest -q tests/agents "$@"
    prefix="$(tests/agents/install.sh "${agents[@]}")"
    export PATH="$prefix:$PATH"
    [ "$(id -u)" = 0 ] && exec unshare --net --mount bash tests/agents/run.sh --inside "$@"
    echo "Not root: the agents get a scratch environment, but share this machine's network and /tmp." >&2
    exec "$@"
fi
shift

# A minimal image has no `ip`. This is SIOCSIFFLAGS with IFF_UP.
.venv/bin/python -c 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'

# A killed Codex leaves /tmp/.git behind, which makes every later temporary directory look like a repository.
checkout="$(pwd -P)"
mount -t tmpfs tmpfs /tmp
if [[ "$checkout" == /tmp/* ]]; then  # The new /tmp hides the checkout, so bind-mount it at its path.
    mkdir -p "$checkout"
    mount --no-canonicalize --rbind . "$checkout"
    cd "$checkout"
fi
# A runner ends the processes that name its data directory, so concurrent runs must not have the same paths.
exec env TMPDIR="$(mktemp -d /tmp/XXXXXX)" "$@"
