/* Prints the settings of the file on standard input. */
#include <stdio.h>
#include <stdlib.h>

#include "conf.h"

int main(void) {
    static char text[1 << 20];
    size_t length = fread(text, 1, sizeof text, stdin);
    conf_memory memory = {malloc, free};
    conf *settings;
    conf_status status = conf_parse(text, length, &memory, &settings);
    if (status != CONF_OK) {
        fputs(status == CONF_INVALID ? "invalid file\n" : "out of memory\n", stderr);
        return 1;
    }
    for (size_t i = 0; i < conf_count(settings); i++) {
        const char *value = conf_value(settings, i, &length);
        printf("%s=", conf_key(settings, i));
        fwrite(value, 1, length, stdout);
        putchar('\n');
    }
    conf_free(settings);
    return 0;
}
