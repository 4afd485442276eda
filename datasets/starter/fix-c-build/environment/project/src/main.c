#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"
#include "version.h"

int main(int argc, char **argv)
{
    double *values = NULL;
    double value;
    size_t count = 0;
    size_t capacity = 0;

    if (argc == 2 && strcmp(argv[1], "--version") == 0) {
        puts("numstat " VERSION);
        return 0;
    }

    while (scanf("%lf", &value) == 1) {
        if (count == capacity) {
            capacity = capacity ? capacity * 2 : 16;
            values = realloc(values, capacity * sizeof *values);
            if (!values) {
                perror("numstat");
                return 1;
            }
        }
        values[count++] = value;
    }
    if (count == 0) {
        fputs("numstat: no numbers in the input\n", stderr);
        return 1;
    }

    struct summary summary = summarize(values, count);
    print_report(&summary);
    free(values);
    return 0;
}
