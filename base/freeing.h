// Giving a large block back to the system takes about a millisecond for every 5 MiB, which not every thread
// has.
#pragma once

// From now on, memory_free on the calling thread passes large blocks to `take`, which has another thread free
// them. NULL ends that.
void memory_pass_on_large_blocks(void (*take)(void *block, void *context), void *context);
