CC = gcc
CFLAGS = -std=c11 -Wall -Wextra -Werror -Ibuild
LDFLAGS = -Wl,--as-needed -lm
OBJECTS = build/main.o build/stats.o

build/numstat: $(OBJECTS)
	$(CC) $(LDFLAGS) -o $@ $(OBJECTS)

build/%.o: src/%.c
	$(CC) $(CFLAGS) -c -o $@ $<

build/version.h:
	mkdir -p build
	echo '#define VERSION "$(cat VERSION)"' >$@

clean:
	rm -rf build

.PHONY: clean
