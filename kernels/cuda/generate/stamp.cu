// Reads the GPU's clock between two launches, for the `end` of one span and the `begin` of the next.
// With `count`, it follows another stamp, and the time since that one is the overhead of so many spans.
struct stamp_span {
    long long begin, end, overhead;
};

struct stamp_arguments {
    stamp_span *ending, *beginning;
    long long count;
};

extern "C" __global__ void entry(stamp_arguments arguments) {
    long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (arguments.count) {
        long long overhead = now - arguments.ending->end;
        for (long long i = 0; i < arguments.count; i++)
            arguments.ending[-i].overhead = overhead;
        return;
    }
    if (arguments.ending)
        arguments.ending->end = now;
    if (arguments.beginning)
        arguments.beginning->begin = now;
}
