// The order that sorting and selection share: each element has an unsigned key, and smaller keys come first.
// The host defines Bits, an unsigned type of the elements' size, and FLOATING.

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;
static_assert(DIGITS == BLOCK_THREADS, "each thread looks after one digit");

// Both zeros have one key, and every NaN has the last.
FUNCTION Bits key_of(Bits bits, bool descending) {
    constexpr Bits SIGN = ~(~(Bits)0 >> 1), INFINITE = sizeof(Bits) == 8 ? 0x7FF0000000000000 : 0x7F800000;
    Bits key = bits ^ SIGN, magnitude = bits & ~SIGN;
    if constexpr (FLOATING)
        key = magnitude > INFINITE ? ~(Bits)0 : bits & SIGN ? SIGN - magnitude : key;
    return key ^ (descending ? ~(Bits)0 : 0);
}

FUNCTION uint32_t digit_of(Bits key, int shift) {
    return (uint32_t)(key >> shift) % DIGITS;
}

// Calls visit(key) for each of `count` elements, in no order, with several loads in flight.
template <class F> FUNCTION void each_key(const Bits *elements, uint32_t count, bool descending, F visit) {
    constexpr int LOADS = 8;
    for (uint32_t start = threadIdx.x; start < count; start += LOADS * BLOCK_THREADS) {
        Bits bits[LOADS];
        EACH(i, LOADS) bits[i] = start + i * BLOCK_THREADS < count ? elements[start + i * BLOCK_THREADS] : 0;
        EACH(i, LOADS) {
            if (start + i * BLOCK_THREADS < count)
                visit(key_of(bits[i], descending));
        }
    }
}

// How many of the keys that pass the test have the thread's digit, in their distance from `least`.
template <class F>
FUNCTION uint32_t count_digit(const Bits *elements, uint32_t count, bool descending, Bits least, int shift,
                              F test) {
    __shared__ uint32_t counts[DIGITS];
    counts[threadIdx.x] = 0;
    __syncthreads();
    each_key(elements, count, descending, [&](Bits key) {
        if (test(key))
            atomicAdd(&counts[digit_of(key - least, shift)], 1);
    });
    __syncthreads();
    return counts[threadIdx.x];
}
