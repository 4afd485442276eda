#ifndef STATS_H
#define STATS_H

#include <stddef.h>

struct summary {
    size_t count;
    double mean;
    double median;
    double stddev;
};

/* Sorts the values in place. The count must be at least 1. */
struct summary summarize(double *values, size_t count);

#endif
