// When malloc gives freed memory back to the system.
//
// By itself it gives back only the end of a heap, and only past a threshold that rises with the largest block
// that was ever freed. Nearly every thread has a heap, so each would keep its peak for good.
#pragma once

// Fixes the thresholds, high enough that the buffers of one transfer serve the next. Call it first.
void heap_configure(void);

// These two take about a millisecond for every 5 MiB, in which other threads' allocations may have to wait.
// The first gives back the free pages between the blocks of all heaps, and the end of the first thread's. The
// second gives back the end of the calling thread's, which no other thread can reach.
void heap_trim_all(void);
void heap_trim_own(void);
