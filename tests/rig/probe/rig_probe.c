// SPDX-License-Identifier: GPL-2.0-only
/* Stands for a user's own module in the tests of tests/vm. */
#include <linux/module.h>

static int number;
module_param(number, int, 0444);

static bool warn;
module_param(warn, bool, 0444);

static int __init rig_probe_init(void)
{
	WARN(warn, "the probe was asked to warn\n");
	return 0;
}
module_init(rig_probe_init);

MODULE_DESCRIPTION("Shows that the test rig loads modules and notices warnings");
MODULE_LICENSE("GPL");
