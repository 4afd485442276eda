#include "stats.h"

#include <math.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return a - b;
}

struct summary summarize(double *values, size_t count)
{
    struct summary result = {.count = count};
    double sum = 0;
    double squares = 0;

    qsort(values, count, sizeof *values, compare);
    result.median = (values[(count - 1) / 2] + values[count / 2]) / 2;

    for (size_t i = 0; i < count; i++)
        sum += values[i];
    result.mean = sum / count;

    for (size_t i = 0; i < count; i++)
        squares += (values[i] - result.mean) * (values[i] - result.mean);
    result.stddev = sqrt(squares / count);
    return result;
}
