// What an instrumented kernel calls in place of touching memory.
//
// Its pointers are tags, not addresses: the array's number times 2^LK_SHIFT, plus a byte offset.
// Casts and arithmetic keep the tag, so every access maps to its array, however far it overruns.
//
// There are no real barriers, which would hang or hide a mistake. The host launches once per
// phase. Each item replays its earlier phases from its own log of reads, runs the live phase,
// and stops at the next barrier. Local arrays live in global memory, so they outlast a launch.
enum { LK_READ, LK_WRITE, LK_BARRIER, LK_SUM, LK_UNSET, LK_PRIVATE_OUTSIDE, LK_OUTSIDE = 8 };
#define LK_SHIFT (sizeof(size_t) == 8 ? 40 : 24)
#define LK_FLAG ((size_t)1 << (8 * sizeof(size_t) - 2))
#define LK_POISON 0x7fc5a5a5
#define LK_OUTLINED __attribute__((noinline))

typedef struct { long offset; int item, site, kind, array, size, value, next, phase, epoch, unused; } lk_record;
typedef struct { int start, size, per_group, columns; } lk_array;
typedef struct { int records, bytes, waiting, endless, full; } lk_status;

typedef struct {
    global uchar *memory, *values;
    global lk_array *arrays;
    global lk_record *log;
    global int *first_read;
    volatile global lk_status *status;
    int array_count, most_records, most_bytes, most_sums;
    int item, group, live, phase, local_epoch, global_epoch, last_read, stopped, outside, steps;
    size_t local_id[4], group_id[4], local_size[4], groups[4], rank;
} lk_state;

#define lk_axis(d) min((uint)(d), 3u)
#define get_local_id(d) lk->local_id[lk_axis(d)]
#define get_group_id(d) lk->group_id[lk_axis(d)]
#define get_local_size(d) lk->local_size[lk_axis(d)]
#define get_num_groups(d) lk->groups[lk_axis(d)]
#define get_global_id(d) (get_group_id(d) * get_local_size(d) + get_local_id(d))
#define get_global_size(d) (get_num_groups(d) * get_local_size(d))
#define get_work_dim() ((uint)lk->rank)

LK_OUTLINED int lk_note(lk_state *lk, int site, int kind, int array, long offset, uchar *value, int size)
{
    if (lk->stopped || lk->phase != lk->live) return -1;
    int at = atomic_inc(&lk->status->records), start = atomic_add(&lk->status->bytes, (size + 7) & ~7);
    if (at >= lk->most_records || start + size > lk->most_bytes) {
        lk->status->full = site + 1;
        lk->stopped = 1;
        return -1;
    }
    for (int i = 0; i < size; i++) lk->values[start + i] = value[i];
    int epoch = array >= 0 && lk->arrays[array].per_group ? lk->local_epoch : lk->global_epoch;
    lk_record record = {offset, lk->item, site, kind, array, size, start, -1, lk->phase, epoch, 0};
    lk->log[at] = record;
    return at;
}

LK_OUTLINED void lk_access(lk_state *lk, int site, int kind, size_t tag, uchar *value, int size)
{
    if (kind == LK_READ) for (int i = 0; i < size; i++) value[i] = 0;
    if (lk->stopped || (kind == LK_WRITE && lk->phase != lk->live)) return;
    global int *link = lk->last_read < 0 ? lk->first_read + lk->item : &lk->log[lk->last_read].next;
    if (lk->phase != lk->live) {
        if (*link < 0) return;
        lk->last_read = *link;
        for (int i = 0; i < size; i++) value[i] = lk->values[lk->log[*link].value + i];
        return;
    }

    size_t plain = tag & ~LK_FLAG, number = (plain + ((size_t)1 << (LK_SHIFT - 1))) >> LK_SHIFT;
    long offset = (ptrdiff_t)(plain - (number << LK_SHIFT));
    int array = number >= 1 && number <= lk->array_count ? (int)number - 1 : -1;
    int inside = tag == plain && array >= 0 && offset >= 0 && offset + size <= lk->arrays[array].size;
    if (inside) {
        lk_array where = lk->arrays[array];
        global uchar *cell = lk->memory + where.start + lk->group * where.per_group + offset;
        for (int i = 0; i < size; i++)
            if (kind == LK_READ) value[i] = cell[i]; else cell[i] = value[i];
    }
    int at = lk_note(lk, site, inside ? kind : kind | LK_OUTSIDE, array, offset, value, size);
    if (kind == LK_READ && at >= 0) lk->last_read = *link = at;
}

// An index can leave its row of a local array and still land inside the array. That counts too.
long lk_local_index(lk_state *lk, long index, long length)
{
    if (index < 0 || index >= length) lk->outside = 1;
    return index;
}

size_t lk_tag(lk_state *lk, size_t pointer)
{
    size_t tag = lk->outside ? pointer | LK_FLAG : pointer;
    lk->outside = 0;
    return tag;
}

long lk_private_index(lk_state *lk, int site, long index, long length)
{
    if (index >= 0 && index < length) return index;
    lk_note(lk, site, LK_PRIVATE_OUTSIDE, -1, index, (uchar *)&length, 8);
    return 0;
}

size_t lk_declare(lk_state *lk, int array, int size, int columns)
{
    if (lk->live < 0) {  // a first launch that only measures
        lk->arrays[array].size = size;
        lk->arrays[array].columns = columns;
    }
    return (size_t)(array + 1) << LK_SHIFT;
}

LK_OUTLINED void lk_barrier(lk_state *lk, int site, int fences)
{
    if (lk->stopped) return;
    if (lk->phase == lk->live) {
        lk_note(lk, site, LK_BARRIER, -1, 0, 0, 0);
        lk->status->waiting = lk->stopped = 1;
    }
    lk->phase++;
    lk->local_epoch += (fences & CLK_LOCAL_MEM_FENCE) != 0;
    lk->global_epoch += (fences & CLK_GLOBAL_MEM_FENCE) != 0;
}

// Part of every loop's condition, so that a stopped item leaves and an endless one is caught.
LK_OUTLINED int lk_go_on(lk_state *lk, int site)
{
    if (++lk->steps > 4000000 && !lk->stopped) lk->status->endless = site + 1;
    if (lk->steps % 1024 == 0 && lk->status->endless) lk->stopped = 1;
    return !lk->stopped;
}

LK_OUTLINED void lk_poison(uchar *variable, int size)
{
    for (int i = 0; i < size; i++) variable[i] = LK_POISON >> (i % 4 * 8);
}

void lk_before_sum(lk_state *lk, int site, uchar *sum)
{
    if (*(int *)sum == LK_POISON) lk_note(lk, site, LK_UNSET, -1, 0, 0, 0);
}

void lk_after_sum(lk_state *lk, int site, long index, uchar *sum, int size)
{
    if (lk->status->records < lk->most_sums) lk_note(lk, site, LK_SUM, -1, index, sum, size);
}

#define LK_PARAMETERS \
    global uchar *lk_memory, global uchar *lk_values, global lk_array *lk_arrays, \
    global lk_record *lk_log, global int *lk_first_read, global lk_status *lk_status_, \
    global const int *lk_sizes, int lk_live

// `sizes` is the item count, the array count, three limits, the rank, the group and the groups.
int lk_start(lk_state *lk, LK_PARAMETERS, int item)
{
    lk->memory = lk_memory, lk->values = lk_values, lk->arrays = lk_arrays, lk->log = lk_log;
    lk->first_read = lk_first_read, lk->status = lk_status_;
    lk->array_count = lk_sizes[1], lk->most_records = lk_sizes[2], lk->most_bytes = lk_sizes[3];
    lk->most_sums = lk_sizes[4], lk->rank = lk_sizes[5];
    lk->item = item, lk->live = lk_live, lk->stopped = lk_live < 0, lk->last_read = -1;
    lk->phase = lk->local_epoch = lk->global_epoch = lk->outside = lk->steps = 0;
    int group_size = lk_sizes[6] * lk_sizes[7] * lk_sizes[8];
    int within = item % group_size, group = lk->group = item / group_size;
    for (int d = 0; d < 4; d++) {
        lk->local_size[d] = lk_sizes[6 + d], lk->groups[d] = lk_sizes[10 + d];
        lk->local_id[d] = within % lk_sizes[6 + d], within /= lk_sizes[6 + d];
        lk->group_id[d] = group % lk_sizes[10 + d], group /= lk_sizes[10 + d];
    }
    return item < lk_sizes[0] && !lk->status->endless && !lk->status->full;
}
