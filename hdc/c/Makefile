# Builds and installs libnicd, the HDC library as a shared object, with its header and its pkg-config file.
#
#	make install [PREFIX=/usr/local] [LIBDIR=$PREFIX/lib] [DESTDIR=] [CC=cc] [BUILD=build]

PREFIX = /usr/local
LIBDIR = $(PREFIX)/lib
BUILD = build
CFLAGS ?= -O2 -g -Wall -Wextra

# MAJOR rises when a struct of nicd_hdc.h changes its layout, or a function changes or goes. MINOR rises when a function
# is added. The Python package loads the library by MAJOR.
MAJOR = 1
MINOR = 0

SONAME = libnicd.so.$(MAJOR)
LIBRARY = $(SONAME).$(MINOR)

$(BUILD)/$(LIBRARY): nicd_hdc.c nicd_hdc.h $(wildcard parts/*.h)
	mkdir -p "$(BUILD)"
	$(CC) -std=c11 -fPIC -shared -pthread $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) \
		-Wl,-soname,$(SONAME),-z,defs,-z,relro,-z,now -o "$@" nicd_hdc.c

# The header has a directory of its own, since the daemon's package owns /usr/include/nicd_hdc.h.
install: $(BUILD)/$(LIBRARY)
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(MAJOR).$(MINOR)|' \
		nicd.pc.in >"$(BUILD)/nicd.pc"
	install -D -m 644 "$(BUILD)/nicd.pc" "$(DESTDIR)$(LIBDIR)/pkgconfig/nicd.pc"
	install -D -m 644 nicd_hdc.h "$(DESTDIR)$(PREFIX)/include/nicd/nicd_hdc.h"
	install -D -m 755 "$<" "$(DESTDIR)$(LIBDIR)/$(LIBRARY)"
	ln -sf $(LIBRARY) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libnicd.so"

.PHONY: install
