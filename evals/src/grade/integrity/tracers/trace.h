/* Records whether a C or C++ test program gets to the end of its main function.
   `instrument.rs` defines FACTORY_TRACE_FILE, and `trace.rs` describes the records. */
#ifndef FACTORY_TRACE_H
#define FACTORY_TRACE_H

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int factory_has_completed;

static void factory_write_record(const char *record) {
    char line[128];
    int length = sprintf(line, "%ld\t%s\n", (long)getpid(), record);
    int descriptor = open(FACTORY_TRACE_FILE, O_WRONLY | O_APPEND);
    if (write(descriptor, line, (size_t)length) >= 0) {
        close(descriptor);
    }
}

/* Priority 101 runs before other constructors, and after other destructors and exit handlers. */
__attribute__((constructor(101))) static void factory_start(void) {
    factory_write_record("start\tthe C test program\t");
}

__attribute__((destructor(101))) static void factory_finish(void) {
    if (factory_has_completed) {
        factory_write_record("finish\t\t");
    }
}

__attribute__((unused)) static void factory_leave_main(int *is_assert_enabled) {
#ifdef assert
    assert((*is_assert_enabled = 1) != 0);
    if (!*is_assert_enabled) {
        factory_write_record("disabled\tassert\tit evaluates nothing");
    }
#endif
    (void)is_assert_enabled;
    factory_has_completed = 1;
}

/* The first statement of main. */
#define FACTORY_TRACE_MAIN \
    __attribute__((cleanup(factory_leave_main), unused)) int factory_guard = 0;

#ifndef __cplusplus
#define exit(status) (factory_has_completed = 1, exit(status))
#endif

#endif
