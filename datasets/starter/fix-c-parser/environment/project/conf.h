#ifndef CONF_H
#define CONF_H

#include <stddef.h>

typedef struct conf conf;

typedef enum { CONF_OK, CONF_INVALID, CONF_NO_MEMORY } conf_status;

/* The library's only source of heap memory. `alloc` returns uninitialized memory,
 * or NULL at any time. `release` takes a block from `alloc`, or NULL. */
typedef struct {
    void *(*alloc)(size_t size);
    void (*release)(void *block);
} conf_memory;

/* Parses `length` bytes, which need not be followed by a zero. Neither `text` nor
 * `memory` has to outlive the call. If `alloc` fails, the result is CONF_NO_MEMORY.
 * On any failure, `*out` is NULL and nothing stays allocated. */
conf_status conf_parse(const char *text, size_t length, const conf_memory *memory, conf **out);

size_t conf_count(const conf *settings);

/* `index` is below the count. Neither function returns NULL, and both results are
 * followed by a zero byte, which `*length` does not count. */
const char *conf_key(const conf *settings, size_t index);
const char *conf_value(const conf *settings, size_t index, size_t *length);

/* Releases everything. Does nothing when given NULL. */
void conf_free(conf *settings);

#endif
