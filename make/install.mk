# Installs and uninstalls, and makes the Debian package.

PREFIX ?= /usr/local
TO = $(DESTDIR)$(PREFIX)
VERSION := $(shell sed -n 's/^local M = { version = "\(.*\)" }$$/\1/p' lua/rille/init.lua)
HEADERS := core/error.h device/backend.h device/kernels.h comm/transport.h comm/group.h \
  comm/all_reduce.h
PKG_CONFIG_LINES := 'prefix=$${pcfiledir}/../..' 'Name: rille' 'Version: $(VERSION)' \
  'Description: The all-reduce operation' 'Requires: jansson' 'Cflags: -I$${prefix}/include' \
  'Libs: -L$${prefix}/lib -lrille -pthread -lm -ldl'
MANUAL := $(BUILD)/rille.1

.PHONY: install install-headers install-library uninstall deb test-install test-readme

install-headers:
	for header in $(HEADERS); do \
	  install -D -m 644 host/$$header "$(TO)/include/rille/$$header" || exit; \
	done

install-library: $(COMM_LIBRARY) install-headers
	install -D -m 644 -t "$(TO)/lib" $<
	install -d "$(TO)/lib/pkgconfig"
	printf '%s\n' $(PKG_CONFIG_LINES) | install -m 644 /dev/stdin "$(TO)/lib/pkgconfig/rille.pc"

$(MANUAL): make/manual.lua $(RILLE) $(shell find pipelines -type f)
	@$(RILLE) $< >$@

# The scripts of an earlier release go first, or one that has moved would be found twice.
install: $(RILLE) $(BACKENDS) $(MANUAL) install-library
	install -D -m 755 -t "$(TO)/bin" $(RILLE)
	rm -rf $(addprefix "$(TO)"/share/rille/,$(notdir $(SCRIPT_FOLDERS)) docs)
	install -d "$(TO)/share/rille" "$(TO)/lib/rille"
	cp -R $(notdir $(SCRIPT_FOLDERS)) docs README.md LICENSE "$(TO)/share/rille"
	chmod -R a+rX,go-w "$(TO)/share/rille"
	$(if $(BACKENDS),install -m 644 $(BACKENDS) "$(TO)/lib/rille")
	install -D -m 644 -t "$(TO)/share/man/man1" $(MANUAL)
	install -D -m 644 make/completion.bash "$(TO)/share/bash-completion/completions/rille"

# Back ends that others put in lib/rille stay.
uninstall:
	rm -rf $(addprefix "$(TO)"/,bin/rille include/rille lib/librille.a lib/pkgconfig/rille.pc \
	  lib/rille/cuda.so share/rille share/man/man1/rille.1 share/bash-completion/completions/rille)
	[ ! -d "$(TO)/lib/rille" ] || rmdir --ignore-fail-on-non-empty "$(TO)/lib/rille"

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) --no-print-directory --silent install DESTDIR=$(BUILD)/deb/debian/rille PREFIX=/usr
	make/deb.sh $(BUILD)/deb $(VERSION) $(BUILD)

test-install: packages
	make/test-install.sh $(BUILD)/bare

test-readme: packages
	make/test-readme.sh $(BUILD)/bare
