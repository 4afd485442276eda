#include "conf.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MAX_VALUE 65535

typedef struct {
    char *data;
    uint16_t length;
    size_t capacity;
} buffer;

typedef struct {
    char *key;
    buffer value;
} entry;

struct conf {
    const conf_memory *memory;
    entry *entries;
    size_t count;
    size_t capacity;
};

typedef struct {
    const char *start;
    size_t length;
} span;

typedef struct {
    conf *settings;
    const char *at;
    const char *end;
    span section;
} parser;

static void *allocate(conf *settings, size_t size) {
    return settings->memory->alloc(size);
}

static void release(conf *settings, void *block) {
    settings->memory->release(block);
}

static void *resize(conf *settings, void *block, size_t used, size_t size) {
    void *larger = allocate(settings, size);
    if (larger && used)
        memcpy(larger, block, used);
    release(settings, block);
    return larger;
}

static conf_status append(conf *settings, buffer *to, const char *bytes, size_t count) {
    uint16_t length = to->length + count;
    if (count > MAX_VALUE)
        return CONF_INVALID;
    if (length > to->capacity) {
        size_t capacity = to->capacity ? to->capacity * 2 : 32;
        char *data = resize(settings, to->data, to->length, capacity);
        if (!data)
            return CONF_NO_MEMORY;
        to->data = data;
        to->capacity = capacity;
    }
    if (count) {
        memcpy(to->data + to->length, bytes, count);
        to->data[length] = '\0';
    }
    to->length = length;
    return CONF_OK;
}

static entry *find(conf *settings, const char *key, size_t length) {
    for (size_t i = 0; i < settings->count; i++) {
        entry *candidate = &settings->entries[i];
        if (memcmp(candidate->key, key, length) == 0 && candidate->key[length] == '\0')
            return candidate;
    }
    return NULL;
}

static entry *add(conf *settings, char *key) {
    if (settings->count == settings->capacity) {
        settings->capacity = settings->capacity ? settings->capacity * 2 : 8;
        entry *entries = resize(settings, settings->entries, settings->count * sizeof(entry),
                                settings->capacity * sizeof(entry));
        if (!entries)
            return NULL;
        settings->entries = entries;
    }
    entry *added = &settings->entries[settings->count++];
    *added = (entry){.key = key};
    return added;
}

static void drop(conf *settings, entry *unwanted) {
    size_t index = unwanted - settings->entries;
    release(settings, unwanted->value.data);
    memmove(unwanted, unwanted + 1, (settings->count - index) * sizeof(entry));
    settings->count--;
}

static bool take(parser *p, char wanted) {
    if (p->at == p->end || *p->at != wanted)
        return false;
    p->at++;
    return true;
}

static void skip_blanks(parser *p) {
    while (take(p, ' ') || take(p, '\t'))
        continue;
}

static bool is_name_byte(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || strchr("0123456789_.", c);
}

static span read_name(parser *p) {
    const char *start = p->at;
    while (is_name_byte(*p->at) && p->at < p->end)
        p->at++;
    return (span){start, p->at - start};
}

static int hex_digit(char c) {
    static const signed char successors[128] = {
        ['0'] = 1,  2,  3,  4,  5,  6,  7, 8, 9, 10,
        ['A'] = 11, 12, 13, 14, 15, 16,
        ['a'] = 11, 12, 13, 14, 15, 16,
    };
    return successors[c & 0x7f] - 1;
}

static conf_status read_text(parser *p, buffer *value) {
    while (!take(p, '"')) {
        if (p->at == p->end || *p->at == '\n')
            return CONF_INVALID;
        char c = *p->at++;
        if (c == '\\') {
            c = *p->at++;
            if (c == 'n') {
                c = '\n';
            } else if (c == 'x' && p->at < p->end) {
                int high = hex_digit(p->at[0]), low = hex_digit(p->at[1]);
                if (high < 0 || low < 0)
                    return CONF_INVALID;
                c = (char)(high * 16 + low);
                p->at += 2;
            } else if (c != '"' && c != '\\') {
                return CONF_INVALID;
            }
        }
        conf_status status = append(p->settings, value, &c, 1);
        if (status != CONF_OK)
            return status;
    }
    return CONF_OK;
}

static conf_status read_items(parser *p, buffer *value) {
    conf_status status = CONF_OK;
    while (status == CONF_OK) {
        skip_blanks(p);
        if (take(p, '"')) {
            status = read_text(p, value);
        } else if (take(p, '$')) {
            span name = read_name(p);
            entry *source = find(p->settings, name.start, name.length);
            if (!source)
                return CONF_INVALID;
            append(p->settings, value, source->value.data, source->value.length);
        } else {
            break;
        }
    }
    return status;
}

static char *make_key(parser *p, span name) {
    char key[128];
    size_t length = p->section.length;
    if (length) {
        memcpy(key, p->section.start, length);
        key[length++] = '.';
    }
    memcpy(key + length, name.start, name.length);
    length += name.length;
    key[length++] = '\0';
    char *copy = allocate(p->settings, length);
    return copy ? memcpy(copy, key, length) : NULL;
}

static conf_status read_setting(parser *p) {
    bool removes = take(p, '!');
    skip_blanks(p);
    span name = read_name(p);
    if (!name.length)
        return CONF_INVALID;
    char *key = make_key(p, name);
    if (!key)
        return CONF_NO_MEMORY;
    entry *target = find(p->settings, key, strlen(key));
    if (removes) {
        if (target)
            drop(p->settings, target);
        release(p->settings, key);
        return CONF_OK;
    }

    skip_blanks(p);
    bool appends = take(p, '+');
    if (!take(p, '='))
        return CONF_INVALID;
    if (target)
        release(p->settings, key);
    else if (!(target = add(p->settings, key)))
        return CONF_NO_MEMORY;
    if (!appends)
        target->value.length = 0;
    return read_items(p, &target->value);
}

static conf_status read_line(parser *p) {
    skip_blanks(p);
    if (take(p, '[')) {
        skip_blanks(p);
        p->section = read_name(p);
        skip_blanks(p);
        if (!p->section.length || !take(p, ']'))
            return CONF_INVALID;
    } else if (p->at < p->end && *p->at != '#' && *p->at != '\n') {
        conf_status status = read_setting(p);
        if (status != CONF_OK)
            return status;
    }
    skip_blanks(p);
    if (take(p, '#'))
        p->at += strcspn(p->at, "\n");
    return p->at >= p->end || take(p, '\n') ? CONF_OK : CONF_INVALID;
}

conf_status conf_parse(const char *text, size_t length, const conf_memory *memory, conf **out) {
    conf *settings = memory->alloc(sizeof(conf));
    if (!settings)
        return CONF_NO_MEMORY;
    *settings = (conf){.memory = memory};
    *out = settings;
    parser p = {.settings = settings, .at = text, .end = text + length};
    while (p.at < p.end) {
        conf_status status = read_line(&p);
        if (status != CONF_OK) {
            conf_free(settings);
            return status;
        }
    }
    return CONF_OK;
}

size_t conf_count(const conf *settings) {
    return settings->count;
}

const char *conf_key(const conf *settings, size_t index) {
    return settings->entries[index].key;
}

const char *conf_value(const conf *settings, size_t index, size_t *length) {
    *length = settings->entries[index].value.length;
    return settings->entries[index].value.data;
}

void conf_free(conf *settings) {
    for (size_t i = 0; i < settings->count; i++) {
        release(settings, settings->entries[i].key);
        release(settings, settings->entries[i].value.data);
    }
    release(settings, settings->entries);
    release(settings, settings);
}
