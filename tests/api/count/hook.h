#pragma once

/* From now on, `hook` runs before each allocation that the provider makes on this thread. NULL ends
 * that. The provider must be loaded. */
void before_each_allocation(void (*hook)(void));
