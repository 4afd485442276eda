#include "report.h"

#include <stdio.h>

void print_report(const struct summary *summary)
{
    printf("count %zu\n", summary->count);
    printf("mean %.*f\n", DECIMALS, summary->mean);
    printf("median %.*f\n", DECIMALS, summary->median);
    printf("stddev %.*f\n", DECIMALS, summary->stddev);
}
