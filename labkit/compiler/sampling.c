// A sample is a run of one group at the real size, in which long loops skip most of their rounds.
// Each round that does run has a weight: how many rounds it stands for. This file follows runtime.c.
//
// A *stretch* is code that a GPU's compiler would see as straight, with its loops unrolled. Within
// one, it can join accesses into vectors, drop repeats, and start all its reads together.

// One thread's state in one loop. `gap` is how far the counter is from its bound.
typedef struct { float weight, outer; int64_t round, last_weighted, skipped, gap, step, counter, accesses, phase; } Loop;

enum { ACCESSES_IN_A_SAMPLE = 128, MOST_ROUNDS_IN_A_SAMPLE = 32, LONGEST_UNROLLED = 128, USUAL_UNROLLING = 8, VECTOR = 4 };
enum { SKIP = 1 << 20 };  // a skip advances the stretch by this much

// Makes up the value of a read, since the arrays have no memory. It depends on the address and on
// `fill`: it is a float of either sign near 1 or, for a negative `fill`, a small whole number.
static char *made_up(int kind, uint64_t pointer, uint64_t size) {
    for (uint64_t at = 0; at < size && at < sizeof lk_scratch && !(kind & WRITE); at += 4) {
        uint32_t bits = (pointer + at + 7919 * now.launch->fill) * 0x9E3779B97F4A7C15 >> 32;
        bits = now.launch->fill < 0 ? bits >> 27 : 0x3F000000 | bits & 0x80FFBFFF;
        memcpy(lk_scratch + at, &bits, 4);
    }
    if (kind & WRITE) now.thread->stretch++;  // it may alias any later read, which has to wait for it
    return lk_scratch;
}

// Says whether the thread has already made this read in this stretch. It misses some repeats, and
// serves only to keep the log short.
static int is_repeat(int kind, uint64_t pointer, uint64_t size) {
    static struct { uint64_t pointer, size; uint32_t stamp, stretch; } seen[1024];
    if (!now.accesses) memset(seen, 0, sizeof seen);
    if (kind & (WRITE | ATOMIC)) return 0;
    __auto_type slot = &seen[pointer * 0x9E3779B97F4A7C15 >> 54];
    int is_same = slot->pointer == pointer && slot->size == size && slot->stamp == now.stamp && slot->stretch == now.thread->stretch;
    *slot = (__typeof__(*slot)){pointer, size, now.stamp, now.thread->stretch};
    return is_same;
}

// Counts a visit to a block of code. `loop` is the innermost loop around the block.
void lk_block(int site, Loop *loop) {
    if (loop || !now.depth) now.thread->weight = loop ? loop->weight : 1;
    now.launch->visits[(now.thread - now.threads) * now.launch->sites + site] += now.thread->weight;
}

void lk_begin_loop(Loop *loop) { *loop = (Loop){now.thread->weight, now.thread->weight}; }

// Sets the weight of a loop's next round, or skips rounds. It is called at the loop's test.
// The counter has `size` bytes, and is missing if that is 0. The compiler would unroll the loop
// `unrolling` times, or fully if that is 0.
void lk_round(int site, Loop *loop, int goes_on, int64_t gap, char *counter, int size, int unrolling) {
    int64_t round = loop->round++, step = loop->gap - gap, value = 0;
    int64_t left = round >= 2 && step && step == loop->step ? gap / step : 0;  // at least this many rounds
    if (!unrolling && round + loop->skipped + left > LONGEST_UNROLLED) unrolling = USUAL_UNROLLING;
    if (unrolling && (round % unrolling == 0 || !goes_on)) now.thread->stretch++;
    if (!size || !goes_on) return;
    memcpy(&value, counter, size);

    // From its third round, a loop is known to advance evenly. All threads weight the same number
    // of rounds, so that they still meet at barriers. The first thread here chooses that number.
    int32_t *rounds = &now.launch->reached[site], together = unrolling > VECTOR ? USUAL_UNROLLING : VECTOR;
    if (round == 2 && !*rounds) {
        int64_t each = now.thread->accesses - loop->accesses, least = now.phase > loop->phase ? 1 : together;
        for (*rounds = MOST_ROUNDS_IN_A_SAMPLE; *rounds > least && *rounds * each > ACCESSES_IN_A_SAMPLE;) *rounds /= 2;
    }
    // Rounds that are unrolled together have the same weight.
    if (round == (*rounds < together ? 2 : together) && left > *rounds + together) {
        // The last round runs, since it often differs. With <= in the test, so does one more.
        loop->skipped = left - *rounds - (gap % step == 0), loop->last_weighted = round + *rounds - 1;
        loop->weight = loop->outer * (*rounds + loop->skipped) / *rounds;
    } else if (loop->skipped && round == loop->last_weighted + 1) {
        value += loop->skipped * (value - loop->counter);
        memcpy(counter, &value, size);
        loop->weight = loop->outer, now.thread->has_skipped = 1, now.thread->stretch += SKIP;
    }
    loop->gap = gap, loop->step = step, loop->counter = value;
    loop->accesses = now.thread->accesses, loop->phase = now.phase;
}
