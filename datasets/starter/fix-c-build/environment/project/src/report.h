#ifndef REPORT_H
#define REPORT_H

#include "config.h"
#include "stats.h"

void print_report(const struct summary *summary);

#endif
