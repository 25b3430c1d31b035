// SPDX-License-Identifier: MIT OR Apache-2.0
/* Exports the two symbols that make NVIDIA's build compile a real nvidia-peermem. */
#include <linux/module.h>

/* Building with another type changes both symbols' CRCs. */
#ifndef HANDLE
#define HANDLE void
#endif

HANDLE *ib_register_peer_memory_client(const void *client, void *invalidate);
void ib_unregister_peer_memory_client(HANDLE *handle);

HANDLE *ib_register_peer_memory_client(const void *client, void *invalidate)
{
	return (HANDLE *)client;
}
EXPORT_SYMBOL(ib_register_peer_memory_client);

void ib_unregister_peer_memory_client(HANDLE *handle)
{
}
EXPORT_SYMBOL(ib_unregister_peer_memory_client);

MODULE_DESCRIPTION("A stand-in for the peer-memory API");
MODULE_LICENSE("Dual MIT/GPL");
