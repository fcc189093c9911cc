# SPDX-License-Identifier: GPL-2.0-only
# make [KDIR=kernel headers] [ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-]

KDIR ?= /lib/modules/$(shell uname -r)/build

.PHONY: modules modules_install clean headers

modules modules_install clean: headers
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)" $@

headers:
	@test -f "$(KDIR)/Makefile" || { \
		echo "No kernel headers in $(KDIR). Install nvidia-l4t-kernel-headers on a Jetson"; \
		echo "or linux-headers-$$(uname -r) on a PC, or set KDIR to where they are."; \
		exit 1; } >&2
