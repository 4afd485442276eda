#!/usr/bin/env bash
# Runs a command with Harbor, and the Python and the Compose plugin that it needs, kept in the cache.
set -euo pipefail
# Later releases need harbor-framework-client in versions that could not be installed.
version=0.26.0
home=${XDG_CACHE_HOME:-$HOME/.cache}/factory/harbor-$version
if [ ! -x "$home/env/bin/harbor" ]; then
    micromamba create --quiet --yes --prefix "$home/env" --channel conda-forge python=3.12 pip docker-compose
    "$home/env/bin/pip" install --quiet --root-user-action ignore "harbor==$version"
fi
mkdir -p "$home/bin" "$home/docker/cli-plugins"
ln -sf "$home/env/bin/harbor" "$home/bin/"
ln -sf "$(find "$home/env" -type f -name docker-compose | head -n 1)" "$home/docker/cli-plugins/"
DOCKER_CONFIG=$home/docker PATH=$home/bin:$PATH exec "$@"
