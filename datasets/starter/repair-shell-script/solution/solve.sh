#!/bin/bash
set -euo pipefail

cat >/app/file-away.sh <<'END'
#!/bin/bash
# Usage: file-away.sh INBOX ARCHIVE
set -euo pipefail
export LC_ALL=C

inbox=$1
archive=$2
moved=0

# A leading ./ keeps a relative path from being read as an option or an operator.
[[ $inbox == /* ]] || inbox=./$inbox
[[ $archive == /* ]] || archive=./$archive

while IFS= read -r -d '' path; do
    name=${path##*/}
    kind=other
    if [[ $name =~ .\.([A-Za-z0-9]+)$ ]]; then
        kind=${BASH_REMATCH[1],,}
    fi
    folder=$archive/$kind
    [[ -d $folder ]] || mkdir -p "$folder"
    target=$folder/$name
    copy=1
    while [[ -e $target || -L $target ]]; do
        copy=$((copy + 1))
        target=$folder/$copy-$name
    done
    mv "$path" "$target"
    moved=$((moved + 1))
done < <(find "$inbox" -type f -print0 | sort -z)

echo "moved $moved"
END
