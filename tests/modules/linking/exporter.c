// SPDX-License-Identifier: MIT OR Apache-2.0
/* What the other test modules link against. */
#include <linux/module.h>

int own_value;
EXPORT_SYMBOL_GPL(own_value);

MODULE_DESCRIPTION("Exports one symbol");
MODULE_LICENSE("Dual MIT/GPL");
