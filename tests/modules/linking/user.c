// SPDX-License-Identifier: MIT OR Apache-2.0
/* Imports the symbol that the build names as WANTED. */
#include <linux/module.h>

extern int WANTED;

static int __init start(void)
{
	return WANTED;
}
module_init(start);

MODULE_DESCRIPTION("Imports one symbol");
MODULE_LICENSE("Dual MIT/GPL");
