# `make install PREFIX=...` installs the header and a static library. Or copy the two source files.
PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2

$(BUILD)/libgrkernel.a: grkernel.c grkernel.h
	mkdir -p "$(BUILD)"
	$(CC) -std=c11 -fPIC $(CFLAGS) -c grkernel.c -o "$(BUILD)/grkernel.o"
	$(AR) rcs "$@" "$(BUILD)/grkernel.o"

.PHONY: install
install: $(BUILD)/libgrkernel.a
	install -D -m 644 grkernel.h "$(DESTDIR)$(PREFIX)/include/grkernel.h"
	install -D -m 644 "$<" "$(DESTDIR)$(PREFIX)/lib/libgrkernel.a"
