#!/bin/bash
# Usage: file-away.sh INBOX ARCHIVE

inbox=$1
archive=$2
moved=0

kind_of() {
    if echo "$1" | grep -q '\.[A-Za-z0-9]*$'; then
        echo "$1" | sed 's/.*\.//' | tr '[:upper:]' '[:lower:]'
    else
        echo other
    fi
}

is_taken() {
    find "$1" -mindepth 1 -name "$2" | grep -q .
}

while read -r path; do
    name=$(basename "$path")
    folder=$archive/$(kind_of "$name")
    mkdir -p "$folder"
    target=$name
    copy=1
    while is_taken "$folder" "$target"; do
        copy=$((copy + 1))
        target=$copy-$name
    done
    mv "$path" "$folder/$target"
    moved=$((moved + 1))
done < <(find "$inbox" -type f | sort)

echo "moved $moved"
