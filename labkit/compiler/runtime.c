// The functions that instrumented code calls, and the loop that runs its threads in turn.
// running.py mirrors the structs and the enums.
//
// A kernel's pointers are tags, not addresses: a region's number times 2^40, plus an offset.
// Casts and arithmetic keep the tag, so every access maps to its array, however far it overruns.
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
void *calloc(size_t, size_t), *realloc(void *, size_t), free(void *);
int vprintf(const char *, va_list), fflush(void *);
#define memcpy __builtin_memcpy
#define memset __builtin_memset

enum { READ, WRITE, SET, DECLARE, ENTER, LEAVE, GET, TEST,  // the kinds of record. The rest are faults
       PRIVATE_OUTSIDE, MISALIGNED, UNSET, ASSERT, BARRIER, WARP_BARRIER, ENDLESS, TOO_DEEP, NO_MEMORY,
       BAD_FREE };
enum { OUTSIDE = 32, ATOMIC = 64, NUMBER = 128 };  // added to READ or WRITE
enum { PRIVATE, GLOBAL, LOCAL };
enum { READY, AT_BARRIER, AT_WARP_BARRIER, DONE };
enum { FIRST_TAG = 4096, WARP = 32, MOST_DEPTH = 400, FUEL = 4096, POISON = 0x7fc5a5a5 };

typedef struct { uint64_t tag, size; char *start; int64_t room, space, variable, site; } Region;
typedef struct {
    int64_t offset;
    int32_t kind, site, region, size, value;  // `value` is a position in the launch's values
    int32_t group, thread, phase, epoch, warp_epoch;
    int32_t run, turn;  // a run lasts until a warp's threads pause. `turn` counts a thread's accesses in it
    int32_t visit;      // counts those at this site. For a variable: its address, or 0 if out of bounds
    int32_t other;  // a variable, the start of an array whose row was left, or a second site
    int32_t stretch;  // these two are for a sample: see sampling.c
    float weight;
} Record;
typedef struct {
    int64_t local[3], groups[3], rank, groups_to_run, is_cuda, is_traced, has_history, prints, fill;
    int64_t is_sample, first_group;
    int64_t most_accesses, most_watched, most_sets, most_rounds, sites, slots, given;
    void *(*start)(void *), (*resume)(void *), *arguments;
    int32_t *reached;  // for each site: 1 or, at a loop, the most times that its test ran
    double *visits;    // in a sample, for each thread and site: how often the whole run would come there
    Region *regions;   // the first `given` are the caller's
    Record *log;
    char *values;
    int64_t region_count, records, bytes, watched_records, is_full;
    int64_t row_index, row_length;  // these describe the first access that left its row
    volatile int64_t stop;
} Launch;
typedef struct {
    void *frame, *coroutine;
    int state, site, fences, warp_epoch;
    uint32_t lanes;
    uint32_t stretch, accesses, has_skipped;  // these and the weight are for a sample
    float weight;
} Thread;

// The inline checks read these three.
Region *lk_regions;
uint64_t lk_region_count;
_Alignas(64) char lk_scratch[4096];  // takes the place of memory that is out of bounds

static struct {
    Launch *launch;
    Thread *threads, *thread;
    int32_t *slots, *visits, *stamps;
    int64_t group, accesses, sets, rounds, log_room, value_room, group_size, group_id[3];
    int phase, epochs[3], run, turn, stamp, depth, faults, is_watching;
    struct { int is_left; int64_t index, length; uint64_t start; } row;
    char *stored;  // where the unfinished record's value will be
} now;

static void *grown(void *memory, int64_t *room, int64_t needed, size_t size) {
    if (needed <= *room) return memory;
    void *larger = realloc(memory, 2 * needed * size);
    if (larger) *room = 2 * needed;
    return larger ? larger : memory;
}

// The log

static Record *note(int kind, int site, int region, int64_t offset, const void *value, int64_t size) {
    static Record dropped;
    Launch *launch = now.launch;
    int64_t bytes = launch->bytes + (size + 7 & ~7);
    if (launch->stop) return &dropped;
    if (bytes < 1 << 29) launch->values = grown(launch->values, &now.value_room, bytes, 1);
    launch->log = grown(launch->log, &now.log_room, launch->records + 1, sizeof(Record));
    if (bytes > now.value_room || launch->records == now.log_room) {
        launch->stop = launch->is_full = 1;
        return &dropped;
    }
    if (size) value ? memcpy(launch->values + launch->bytes, value, size) : memset(launch->values + launch->bytes, 0, size);
    launch->log[launch->records] = (Record){
        offset, kind, site, region, size, launch->bytes, now.group, now.thread - now.threads, now.phase,
        region < 0 ? 0 : now.epochs[lk_regions[region].space], now.thread->warp_epoch, now.run, now.turn,
        .stretch = now.thread->stretch, .weight = now.thread->weight};
    launch->bytes = bytes;
    return &launch->log[launch->records++];
}

// Records the first fault of each kind. A trace goes on after most, since it may find the cause later.
static void fault(int kind, int site, int64_t first, int64_t second, int other) {
    if (now.launch->is_sample && (kind == UNSET || (now.thread->has_skipped && kind <= ASSERT))) return;  // skipped rounds may cause it
    if (!(now.faults >> kind & 1)) note(kind, site, -1, first, &second, 8)->other = other;
    now.faults |= 1 << kind;
    if (!now.launch->is_traced || kind >= WARP_BARRIER) now.launch->stop = 1;
}

static void stop_watching(void) {
    if (now.is_watching) now.launch->watched_records = now.launch->records;
    now.is_watching = 0;
}

static void note_variable(int kind, int site, int variable, int64_t offset, char *at, int64_t size) {
    if (!now.is_watching) return;
    Record *record = note(kind, site, -1, offset, kind == GET ? at : NULL, size);
    record->other = variable, record->visit = (intptr_t)at;
    if (kind == SET && !now.launch->stop) now.stored = at;
    if (++now.sets > now.launch->most_sets) stop_watching();
}

void lk_test(int site) { note_variable(TEST, site, -1, 0, NULL, 0); }

// Accesses

static Region *region_of(uint64_t pointer) {
    uint64_t number = (pointer >> 40) - FIRST_TAG;
    return number < lk_region_count ? &lk_regions[number] : NULL;
}

static int is_inside(uint64_t offset, uint64_t size, uint64_t room) { return size <= room && offset <= room - size; }

// Checks an index into an array of fixed length, before the access. An index can leave its row and stay in the array.
void lk_row(uint64_t start, int64_t index, int64_t length) {
    if ((uint64_t)index >= length && !now.row.is_left) now.row = (__typeof__(now.row)){1, index, length, start};
}

// Checks and records an access to a thread's own variable, which begins at `start`. Returns the address to use.
char *lk_private(int site, int kind, int variable, char *start, uint64_t room, char *at, uint64_t size) {
    int is_left = now.row.is_left;
    now.row.is_left = 0;
    if (is_left || !is_inside(at - start, size, room)) {
        int64_t unit = size ? size : 1;
        fault(PRIVATE_OUTSIDE, site, is_left ? now.row.index : (at - start) / unit,
              is_left ? now.row.length : room / unit, variable);
        if (now.launch->has_history) note_variable(kind & WRITE ? SET : GET, site, variable, at - start, NULL, size);
        return memset(lk_scratch, 0, 64);
    }
    int32_t word = 0;
    if (kind == (READ | NUMBER) && size >= 4) memcpy(&word, at, 4);
    if (word == POISON && variable >= 0 && now.launch->is_traced) {
        int has_others = 0;
        for (uint64_t i = 0; i + 4 <= room; i += 4) memcpy(&word, start + i, 4), has_others |= word != POISON;
        fault(UNSET, site, has_others, 0, variable);
    }
    if (now.launch->has_history || (kind & WRITE && variable >= 0))
        note_variable(kind & WRITE ? SET : GET, site, variable, at - start, at, size);
    return at;
}

static char *made_up(int kind, uint64_t pointer, uint64_t size);  // these two are in sampling.c
static int is_repeat(int kind, uint64_t pointer, uint64_t size);

// Checks and records an access through a tag. Returns the address to use.
char *lk_access(int site, int kind, uint64_t pointer, uint64_t size, int alignment) {
    Launch *launch = now.launch;
    Region *region = region_of(pointer);
    if (!size) return lk_scratch;
    if (pointer & alignment - 1) fault(MISALIGNED, site, alignment, 0, 0);
    int64_t offset = region ? pointer - region->tag : 0;
    launch->reached[site] = 1;
    if (region && region->space == PRIVATE)
        return lk_private(site, kind, region->variable, region->start, region->size, region->start + offset, size);

    int inside = region && is_inside(offset, size, region->size) && !now.row.is_left;
    char *at = !inside ? memset(lk_scratch, 0, 64) : region->start ? region->start + offset : made_up(kind, pointer, size);
    if (inside && !launch->is_traced) return at;
    if (now.stamps[site] != now.stamp) now.stamps[site] = now.stamp, now.visits[site] = 0;
    if (inside && launch->is_sample && is_repeat(kind, pointer, size))
        return now.visits[site]++, now.turn++, now.thread->accesses++, at;
    kind = kind & ~NUMBER | (inside || now.thread->has_skipped ? 0 : OUTSIDE);
    size = inside || size <= sizeof lk_scratch ? size : sizeof lk_scratch;
    Record *record = note(kind, site, region ? region - lk_regions : -1, offset, kind & WRITE ? NULL : at, size);
    record->visit = now.visits[site]++;
    if (now.row.is_left && !launch->row_length) launch->row_index = now.row.index, launch->row_length = now.row.length;
    record->other = region && now.row.is_left ? now.row.start - region->tag : -1;
    if (kind & WRITE && !launch->stop) now.stored = at;
    now.turn++, now.thread->accesses++, now.rounds = now.row.is_left = 0;
    if (++now.accesses > launch->most_accesses) launch->stop = 1, launch->is_full = launch->is_traced;
    if (now.group_size == 1 && now.accesses >= launch->most_watched) stop_watching();
    return at;
}

// Copies the value that has just been written into the record of that write.
void lk_stored(void) {
    Record *record = &now.launch->log[now.launch->records - 1];
    if (now.stored) memcpy(now.launch->values + record->value, now.stored, record->size);
    now.stored = NULL;
}

// Moves the lanes whose bits are set, between memory and `vector`.
void lk_masked(int site, int kind, uint64_t pointer, int lane_size, uint64_t lanes, char *vector) {
    for (int first = 0, end; first < 64; first = end + 1) {
        for (end = first; end < 64 && lanes >> end & 1; end++) {}
        int offset = first * lane_size, size = (end - first) * lane_size;
        char *at = lk_access(site, kind, pointer + offset, size, 1);
        if (size) kind & WRITE ? memcpy(at, vector + offset, size) : memcpy(vector + offset, at, size);
        lk_stored();
    }
}

char *lk_real(uint64_t pointer) {
    Region *region = region_of(pointer);
    return region && pointer - region->tag < region->size ? region->start + (pointer - region->tag) : "";
}

void lk_declare(int site, int variable, char *start, uint64_t size) {
    for (uint64_t i = 0; i < size; i++) start[i] = POISON >> i % 4 * 8;
    note_variable(DECLARE, site, variable, 0, NULL, 0);
}

// Memory that the kernel makes. A region's tag is `skew` past a round number, so it is no better aligned than promised.

static uint64_t claim(int32_t *number, int site, uint64_t size, int skew, int space, int variable) {
    Launch *launch = now.launch;
    static int64_t room;
    if (!*number) {
        if (lk_region_count == launch->given) room = lk_region_count;
        lk_regions = launch->regions = grown(lk_regions, &room, lk_region_count + 1, sizeof(Region));
        if (room == lk_region_count || lk_region_count == 1 << 22) return fault(NO_MEMORY, site, size, 0, 0), 0;
        uint64_t tag = (FIRST_TAG + lk_region_count << 40) + (1ull << 39) + skew;
        lk_regions[lk_region_count] = (Region){tag, 0, NULL, 0, space, variable, site};
        *number = launch->region_count = ++lk_region_count;
    }
    Region *region = &lk_regions[*number - 1];
    if (size > region->room || !region->start) {
        char *larger = size < 1u << 31 ? realloc(region->start, size + 1) : NULL;
        if (!larger) return fault(NO_MEMORY, site, size, 0, 0), 0;
        region->start = larger, region->room = size;
    }
    memset(region->start, launch->fill, region->size = size);
    return region->tag;
}

// Returns the tag of a variable whose address is taken. Each thread, and each depth of calls, has its own.
uint64_t lk_stack(int site, int slot, uint64_t size, int skew, int space, int variable) {
    int64_t frame = now.depth ? now.group_size + now.depth : now.thread - now.threads;
    return claim(&now.slots[frame * now.launch->slots + slot], site, size, skew, space, variable);
}

uint64_t lk_allocate(int site, uint64_t size) {
    int32_t number = lk_region_count;  // reuse a region that this site allocated and that has been freed
    while (number && (lk_regions[number - 1].size || lk_regions[number - 1].site != site)) number--;
    return claim(&number, site, size, 0, GLOBAL, -1);
}

void lk_free(int site, uint64_t pointer) {
    Region *region = region_of(pointer);
    if (region && region->tag == pointer && region->size && region->variable < 0 && region->site >= 0) region->size = 0;
    else if (pointer && !(region && !region->room)) fault(BAD_FREE, site, 0, 0, 0);
}

// Control. A function returns at once if lk_refuel or lk_enter gives 0.

int lk_refuel(int site) {
    if ((now.rounds += FUEL) > now.launch->most_rounds) fault(ENDLESS, site, 0, 0, 0);
    return now.launch->stop ? 0 : FUEL;
}

int lk_enter(int site) {
    note_variable(ENTER, site, -1, 0, NULL, 0);
    if (now.depth >= MOST_DEPTH) fault(TOO_DEEP, site, MOST_DEPTH, 0, 0);
    return now.depth++, !now.launch->stop;
}

void lk_leave(int site) { now.depth--, note_variable(LEAVE, site, -1, 0, NULL, 0); }
void lk_loop(int site, int32_t *tests) { if (++*tests > now.launch->reached[site]) now.launch->reached[site] = *tests; }
void lk_returning(int site) { now.thread->site = site; }
void lk_assert(int site, int holds) { if (!holds) fault(ASSERT, site, 0, 0, 0); }
void lk_require_aligned(int site, uint64_t x, int bytes) { if (x % bytes) fault(MISALIGNED, site, bytes, 0, 0); }

int lk_printf(const char *format, ...) {
    if (now.launch && !now.launch->prints) return 0;
    va_list arguments;
    va_start(arguments, format);
#ifdef _WIN32
    // Python has another C library. This one's stdout is the handle that isolation.py has closed.
    extern int _vsnprintf(char *, size_t, const char *, va_list), _write(int, const void *, unsigned);
    char text[1024];
    int written = _vsnprintf(text, sizeof text, format, arguments);
    _write(2, text, written < 0 ? sizeof text : written);
#else
    int written = vprintf(format, arguments);
#endif
    va_end(arguments);
    return fflush(NULL), written;
}

// Threads. Each is a coroutine, which pauses after lk_barrier and lk_warp_barrier.

uint32_t lk_index(int which, uint32_t axis) {
    int64_t *local = now.launch->local;
    uint32_t thread = now.thread - now.threads;
    if (which == 4) return now.launch->rank;
    if (axis > 2) return which > 1;
    if (which) return (which == 1 ? now.group_id : which == 2 ? local : now.launch->groups)[axis];
    for (int before = 0; before < axis; before++) thread /= (uint32_t)local[before];
    return thread % (uint32_t)local[axis];
}

void *lk_frame(uint64_t size) {
    if (!now.thread->frame) now.thread->frame = realloc(NULL, size + 64);
    return (void *)((uintptr_t)now.thread->frame + 63 & -(uintptr_t)64);
}

static void wait(int state, int site, uint32_t lanes, int fences) {
    now.thread->state = state, now.thread->site = site, now.thread->lanes = lanes, now.thread->fences = fences;
    now.thread->stretch++;
}
void lk_barrier(int site, int fences) { wait(AT_BARRIER, site, 0, fences); }
void lk_warp_barrier(int site, uint32_t lanes, int fences) { wait(AT_WARP_BARRIER, site, lanes, fences); }
uint32_t lk_lanes_present(int site) { return now.thread->lanes; }

// Releases each set of lanes that have all reached a warp barrier. Threads that have ended are not waited for.
static int release_lanes(Thread *warp, int count) {
    uint32_t alive = 0;
    int released = 0, epoch = 0, stuck = -1;
    for (int lane = 0; lane < count; lane++) {
        alive |= (uint32_t)(warp[lane].state != DONE) << lane;
        if (warp[lane].warp_epoch >= epoch) epoch = warp[lane].warp_epoch + 1;
    }
    for (int lane = 0; lane < count; lane++) {
        if (warp[lane].state != AT_WARP_BARRIER) continue;
        uint32_t lanes = warp[lane].lanes, present = 0;
        for (int other = 0; other < count; other++)
            present |= (uint32_t)(warp[other].state == AT_WARP_BARRIER && warp[other].lanes == lanes) << other;
        if (present != (lanes & alive)) { stuck = stuck < 0 ? lane : stuck; continue; }
        for (int other = 0; other < count; other++) {
            if (!(present >> other & 1)) continue;
            warp[other].state = READY, warp[other].lanes = present, released = 1;
            if (warp[other].fences) warp[other].warp_epoch = epoch;
        }
    }
    if (stuck >= 0 && !released) now.thread = &warp[stuck], fault(WARP_BARRIER, warp[stuck].site, warp[stuck].lanes, 0, 0);
    return released;
}

static void run_warp(Thread *warp, int count) {
    Launch *launch = now.launch;
    int has_waited = 0;
    do {
        int64_t records = launch->records;
        if (now.accesses >= launch->most_watched) stop_watching();
        for (Thread *thread = warp; thread < warp + count && !launch->stop; thread++) {
            if (thread->state != READY) continue;
            now.thread = thread, now.turn = 0, now.stamp++;
            thread->state = DONE, thread->site = -1;  // unless it comes to a barrier
            if (thread->coroutine) launch->resume(thread->coroutine);
            else thread->coroutine = launch->start(launch->arguments);
            if (thread->state == DONE) now.rounds = 0;
            has_waited |= thread->state == AT_WARP_BARRIER;
        }
        now.run += launch->records > records;
    } while (!launch->stop && has_waited && release_lanes(warp, count));
}

// Lets the group pass its barrier. Returns 0 if all its threads have ended.
static int release_group(void) {
    Thread *first = NULL, *absent = NULL, *end = now.threads + now.group_size;
    int64_t present = 0;
    for (Thread *thread = now.threads; thread < end; thread++) {
        if (thread->state == AT_BARRIER && !first) first = thread;
        if (thread->state == AT_BARRIER && thread->site == first->site) present++;
        else if (!absent && !(thread->state == DONE && now.launch->is_cuda)) absent = thread;
    }
    if (!first) return 0;
    now.thread = first, now.turn = 0;
    if (absent) fault(BARRIER, first->site, absent - now.threads, present, absent->state == DONE ? absent->site : -1);
    now.phase++, now.epochs[LOCAL] += first->fences & 1, now.epochs[GLOBAL] += first->fences >> 1 & 1;
    for (Thread *thread = first; thread < end; thread++) thread->state = thread->state == DONE ? DONE : READY;
    return 1;
}

void lk_launch(Launch *launch) {
    now = (__typeof__(now)){launch, .group_size = launch->local[0] * launch->local[1] * launch->local[2]};
    now.is_watching = launch->most_watched > 0;
    now.thread = now.threads = calloc(now.group_size, sizeof(Thread));
    now.slots = calloc((now.group_size + MOST_DEPTH + 2) * launch->slots + 1, 4);
    now.visits = calloc(launch->sites + 1, 4), now.stamps = calloc(launch->sites + 1, 4);
    size_t table = launch->given * sizeof(Region);
    lk_regions = launch->regions = memcpy(calloc(table + 1, 1), launch->regions, table);
    lk_region_count = launch->region_count = launch->given;

    // If fewer groups run than the grid has, they are spread evenly from its first to its last.
    int64_t last = launch->groups[0] * launch->groups[1] * launch->groups[2] - 1, count = launch->groups_to_run;
    for (int64_t turn = 0; turn < count && !launch->stop; turn++) {
        int64_t rest = now.group = launch->is_sample ? launch->first_group : count > last ? turn : turn * last / (count - 1);
        for (int axis = 0; axis < 3; axis++) now.group_id[axis] = rest % launch->groups[axis], rest /= launch->groups[axis];
        for (Region *region = lk_regions; region < lk_regions + launch->given; region++)
            if (region->space == LOCAL) memset(region->start, launch->fill, region->size);
        for (int i = 0; i < now.group_size; i++) now.threads[i] = (Thread){now.threads[i].frame};
        now.phase = now.epochs[LOCAL] = now.epochs[GLOBAL] = 0;
        do {
            for (int i = 0; i < now.group_size; i += WARP)
                run_warp(now.threads + i, now.group_size - i < WARP ? now.group_size - i : WARP);
        } while (!launch->stop && release_group());
    }
    stop_watching();
    for (int i = 0; i < now.group_size; i++) free(now.threads[i].frame);
    for (int64_t i = launch->given; i < lk_region_count; i++) free(lk_regions[i].start);
    free(now.threads), free(now.slots), free(now.visits), free(now.stamps);
    now.launch = NULL;
}

// Frees the results, once the caller has read them.
void lk_release(Launch *launch) { free(launch->regions), free(launch->log), free(launch->values); }

// LLVM calls these where the CPU has no instruction for float16.

#ifdef __x86_64__
_Float16 __truncdfhf2(double x) {
    uint64_t bits;
    memcpy(&bits, &x, 8);
    uint16_t half = bits >> 48 & 0x8000;
    int exponent = (bits >> 52 & 0x7ff) - 1023;
    exponent = exponent < -14 ? -14 : exponent;
    if (x != x) half |= 0x7e00;
    else if (exponent > 15) half |= 0x7c00;
    else {  // adding 2^52 rounds to a whole number, with ties to even
        double steps = __builtin_fabs(x) * (1 << 24) / (1 << (exponent + 14)) + 0x1p52;
        half |= ((exponent + 14) << 10) + (int)(steps - 0x1p52);
    }
    _Float16 result;
    return memcpy(&result, &half, 2), result;
}
_Float16 __truncsfhf2(float x) { return __truncdfhf2(x); }
float __extendhfsf2(_Float16 x) {
    uint16_t half;
    memcpy(&half, &x, 2);
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float size = exponent == 31 ? (fraction ? __builtin_nanf("") : __builtin_inff())
               : exponent ? (1024 + fraction) * 0x1p-25f * (1 << exponent) : fraction * 0x1p-24f;
    return half >> 15 ? -size : size;
}
#endif
