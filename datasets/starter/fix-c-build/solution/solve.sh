#!/bin/bash
set -euo pipefail

cd /app
cat >Makefile <<'EOF'
CC = gcc
CFLAGS = -std=c11 -Wall -Wextra -Werror -Ibuild -MMD -MP
LDFLAGS = -Wl,--as-needed
LDLIBS = -lm
OBJECTS = build/main.o build/report.o build/stats.o

build/numstat: $(OBJECTS)
	$(CC) $(LDFLAGS) -o $@ $(OBJECTS) $(LDLIBS)

build/%.o: src/%.c | build/version.h
	$(CC) $(CFLAGS) -c -o $@ $<

build/version.h: VERSION
	mkdir -p build
	echo '#define VERSION "$(shell cat VERSION)"' >$@

clean:
	rm -rf build

.PHONY: clean

-include $(OBJECTS:.o=.d)
EOF
sed -i 's/return a - b;/return (a > b) - (a < b);/' src/stats.c
make
