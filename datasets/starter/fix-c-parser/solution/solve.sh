#!/bin/bash
set -euo pipefail

python3 - <<'END'
from pathlib import Path

path = Path("/app/conf.c")
source = path.read_text()


def fix(old: str, new: str) -> None:
    global source
    assert old in source, old
    source = source.replace(old, new)


def rewrite(first: str, following: str, new: str) -> None:
    start = source.index(first)
    fix(source[start : source.index(following, start)], new)


# Keep a copy of the allocator, and the old block when a resize fails.
fix("    const conf_memory *memory;", "    conf_memory memory;")
fix("settings->memory->", "settings->memory.")
fix(".memory = memory", ".memory = *memory")
fix("    if (larger && used)", "    if (!larger)\n        return NULL;\n    if (used)")

# Values: no wrapping length, enough room, and a terminator even when empty.
fix("uint16_t length", "size_t length")
fix("#include <stdint.h>\n", "")
fix("count > MAX_VALUE", "length > MAX_VALUE")
fix("length > to->capacity", "length >= to->capacity")
fix("to->capacity ? to->capacity * 2 : 32", "length * 2 + 32")
fix("return settings->entries[index].value.data", 'return *length ? settings->entries[index].value.data : ""')
fix("    append(p->settings, value, source", "    status = append(p->settings, value, source")

# The table of settings.
fix("memcmp(candidate", "strncmp(candidate")
fix("(settings->count - index)", "(settings->count - index - 1)")
fix("    memmove(", "    release(settings, unwanted->key);\n    memmove(")

# Scanning stays inside the text and takes no byte for another.
fix('strchr("0123456789_.", c)', '(c && strchr("0123456789_.", c))')
fix("is_name_byte(*p->at) && p->at < p->end", "p->at < p->end && is_name_byte(*p->at)")
fix("return successors[c & 0x7f] - 1", "return c & 0x80 ? -1 : successors[(int)c] - 1")
fix("if (c == '\\\\') {", "if (c == '\\\\') {\n            if (p->at == p->end)\n                return CONF_INVALID;")
fix("c == 'x' && p->at < p->end", "c == 'x' && p->end - p->at >= 2")
fix('p->at += strcspn(p->at, "\\n");', "while (p->at < p->end && *p->at != '\\n')\n            p->at++;")

# Keys of any length.
rewrite("    char key[128];", "    size_t length", """\
    char *key = allocate(p->settings, p->section.length + name.length + 2);
    if (!key)
        return NULL;
""")
rewrite("    key[length++] = '\\0';", "}\n", "    key[length] = '\\0';\n    return key;\n")

# Build the new value aside, so that references see the state before the line.
rewrite("    if (!take(p, '='))", "}\n", """\
    buffer value = {0};
    conf_status status = take(p, '=') ? CONF_OK : CONF_INVALID;
    if (status == CONF_OK && appends && target)
        status = append(p->settings, &value, target->value.data, target->value.length);
    if (status == CONF_OK)
        status = read_items(p, &value);
    if (status == CONF_OK && !target) {
        target = add(p->settings, key);
        if (target)
            key = NULL;
        else
            status = CONF_NO_MEMORY;
    }
    release(p->settings, key);
    if (status != CONF_OK) {
        release(p->settings, value.data);
        return status;
    }
    release(p->settings, target->value.data);
    target->value = value;
    return CONF_OK;
""")

# What callers are promised on failure.
fix("    *out = settings;\n", "")
fix("    conf *settings = memory->alloc", "    *out = NULL;\n    conf *settings = memory->alloc")
fix("    return CONF_OK;\n}\n\nsize_t conf_count", "    *out = settings;\n    return CONF_OK;\n}\n\nsize_t conf_count")
fix("void conf_free(conf *settings) {\n", "void conf_free(conf *settings) {\n    if (!settings)\n        return;\n")
path.write_text(source)
END
