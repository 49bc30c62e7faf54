// Scatter: base[position(i) + shifts[i]] is combined with part[i], by atomics.
//
// To assign, the runs that share a slot of the base first agree on the last of them: one grid clears the
// slots' claims, a second makes the claims, and a third writes.
//
// scatter.c declares the types `element`, `shift` and `counter`, the enumerations, and MODE, STAGE, RANK,
// HAS_RUNS and STEPS.

struct dimension {
    int64_t size, multiplier, bits, base, shifts, part;
};

struct parameter {
    uint32_t first_block, crowded;
    element *base;
    const shift *shifts;
    const element *part;
    counter *claims;
    int64_t count, offset;
    dimension run, dims[RANK];
};

FUNCTION counter next_coordinate(counter &rest, const dimension &dim) {
    return take_digit<counter>(rest, dim.size, dim.multiplier, dim.bits);
}

// Where a run starts in each operand.
struct place {
    int64_t base, shifts, part;
};

FUNCTION place place_of(const parameter &p, counter run) {
    place at = {p.offset, 0, 0};
    EACH(d, RANK) {
        int64_t coordinate = d + 1 < RANK ? next_coordinate(run, p.dims[d]) : run;
        at.base += coordinate * p.dims[d].base;
        at.shifts += coordinate * p.dims[d].shifts;
        at.part += coordinate * p.dims[d].part;
    }
    return at;
}

// Runs that are assigned coincide or do not overlap at all, so no two places share a slot.
FUNCTION counter slot_of(const parameter &p, counter position) {
    if constexpr (HAS_RUNS)
        next_coordinate(position, p.run);
    return position;
}

template <int BYTES> FUNCTION auto unsigned_of() {
    if constexpr (BYTES == 8)
        return uint64_t();
    else
        return uint32_t();
}

template <class T> FUNCTION void combine(T *address, T value) {
    typedef decltype(unsigned_of<sizeof(T)>()) word;
    union both {
        T value;
        word bits;
    };
    if constexpr (MODE == ADD && is_real<T>) {
        atomicAdd(address, value);
    } else if constexpr (MODE == ADD) {
        atomicAdd((word *)address, (word)value);
    } else if constexpr (MODE == MULTIPLY) {
        // A thread takes the product out, and puts it back with its own factor. Whatever it displaces is its
        // next factor. Unlike a failed compare-and-swap, no turn is wasted when many threads meet.
        const both one = {1};
        for (both mine = {value}, taken; mine.bits != one.bits;) {
            taken.bits = atomicExch((word *)address, one.bits);
            if constexpr (is_real<T>)
                mine.value *= taken.value;
            else
                mine.bits *= taken.bits;
            mine.bits = atomicExch((word *)address, mine.bits);
        }
    } else {
        both mine = {value}, seen = {*(volatile T *)address};
        while (seen.value == seen.value && !(MODE == MAXIMUM ? value <= seen.value : value >= seen.value)) {
            word expected = seen.bits;
            seen.bits = atomicCAS((word *)address, expected, mine.bits);
            if (seen.bits == expected)
                break;
        }
    }
}

template <class T> FUNCTION void send(T *address, T value, bool wins) {
    if constexpr (MODE != ASSIGN)
        combine(address, value);
    else if (wins)
        *address = value;
}

// Each stage reads for all of a thread's steps before it writes, to keep more loads in flight.
template <int> struct stage;

template <> struct stage<CLEAR> {
    __device__ void read(const parameter &, counter) {}
    __device__ void write(const parameter &p, counter slot) {
        p.claims[slot] = 0;
    }
};

// The last runs go first, so that in crowded slots the others see at a glance that they have lost.
template <> struct stage<CLAIM> {
    counter *claim;
    __device__ void read(const parameter &p, counter item) {
        place at = place_of(p, p.count - 1 - item);
        claim = p.claims + slot_of(p, at.base + p.shifts[at.shifts]);
    }
    __device__ void write(const parameter &p, counter item) {
        counter turn = p.count - item;
        if (!p.crowded || *(volatile counter *)claim < turn)
            atomicMax(claim, turn);
    }
};

template <> struct stage<FILL_SLOTS> {
    counter turn;
    element value;
    __device__ void read(const parameter &p, counter slot) {
        turn = p.claims[slot];
        if (turn)
            value = p.part[place_of(p, turn - 1).part];
    }
    __device__ void write(const parameter &p, counter slot) {
        if (turn)
            p.base[slot] = value;
    }
};

template <> struct stage<SEND_ELEMENTS> {
    element *target, value;
    bool wins;
    __device__ void read(const parameter &p, counter item) {
        int64_t column = HAS_RUNS ? next_coordinate(item, p.run) : 0;
        place at = place_of(p, item);
        int64_t start = at.base + p.shifts[at.shifts];
        target = p.base + start + column;
        value = p.part[at.part + column * p.run.part];
        wins = MODE == ASSIGN && p.claims[slot_of(p, start)] == item + 1;
    }
    __device__ void write(const parameter &, counter) {
        send(target, value, wins);
    }
};

ENTRY(parameter) {
    int64_t first = (int64_t)(p.first_block + blockIdx.x) * (BLOCK_THREADS * STEPS) + threadIdx.x;
    stage<STAGE> steps[STEPS];
    EACH(s, STEPS) steps[s].read(p, min(first + s * BLOCK_THREADS, p.count - 1));
    EACH(s, STEPS) if (first + s * BLOCK_THREADS < p.count) steps[s].write(p, first + s * BLOCK_THREADS);
}
