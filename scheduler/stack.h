// Stacking: queues that repeat the same plan run their steps as one. For the executor's thread.
//
// A queue's slices are on one stream, so queues can only be stacked if they share it. Each therefore has a
// seat: the stream where it meets the others. Who is in a stack is decided anew for each slice.
#pragma once

#include <stdbool.h>

struct compiled;
struct executor;
struct queue;
struct work;

struct seat {
    const struct compiled *plan; // That the queue has been repeating. Only compared.
    bool taken;
    int stream;
};

// --- seat.c ---

// After a slice of the work, which was allowed so many seconds.
void seat_choose(struct executor *executor, const struct work *work, double allowed);

// Whether the queue's next slice belongs on the stream of its seat.
bool seat_is_due(const struct queue *queue);

// --- stack.c ---

// Issues steps of the queue's first work, which has begun, together with those of all who can join it. False
// if nothing was issued.
bool stack_issue(struct executor *executor, struct queue *queue);
