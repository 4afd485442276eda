#!/usr/bin/env bash
# Makes sure that Docker has the starter tasks' base image. Where no registry answers, builds the
# same minimal Debian from its packages, under the same name.
set -euo pipefail
image=debian:bookworm-slim

fail() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 2
}

docker info >/dev/null 2>&1 || fail "cannot reach Docker" "install and start Docker, or set DOCKER_HOST"
docker image inspect "$image" >/dev/null 2>&1 && exit
docker pull --quiet "$image" >/dev/null 2>&1 && exit

echo "No image registry answers, so $image is being built from Debian's packages." >&2
as_root=(env)
[ "$(id -u)" = 0 ] || as_root=(sudo)
if ! command -v mmdebstrap >/dev/null; then
    command -v apt-get >/dev/null ||
        fail "cannot pull $image, and mmdebstrap is not here to build it" "install mmdebstrap, or docker load the image"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qqy mmdebstrap debian-archive-keyring >/dev/null
fi
# Through a file: a pipe would leave a broken image behind if the build failed halfway.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"${as_root[@]}" mmdebstrap --quiet --variant=minbase bookworm - >"$folder/root.tar"
docker import --change 'CMD ["bash"]' "$folder/root.tar" "$image" >/dev/null
