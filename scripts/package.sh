#!/usr/bin/env bash
# Packs a built binary, with its completions and schemas. usage: package.sh BINARY FOLDER
set -euo pipefail
binary=$(realpath "$1") out=$2
root=$(dirname "$0")/..
name=$("$binary" --version | tr ' ' -)-$(rustc -vV | sed -n 's/^host: //p')
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

share=$stage/$name/share
mkdir -p "$out" "$stage/$name/bin" "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,factory}
cp "$binary" "$stage/$name/bin/factory"
cp -R "$root"/{LICENSE,README.md,docs,deploy} "$share/factory"
"$binary" completions bash >"$share/bash-completion/completions/factory"
"$binary" completions zsh >"$share/zsh/site-functions/_factory"
"$binary" completions fish >"$share/fish/vendor_completions.d/factory.fish"
for file in factory harness; do
    "$binary" schema "$file" >"$share/factory/$file.schema.json"
done
tar -czf "$out/$name.tar.gz" -C "$stage" "$name"
(cd "$out" && shasum -a 256 "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$out/$name.tar.gz"
