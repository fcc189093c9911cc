// The kernels that only the tests and benchmarks use.

typedef unsigned long long u64;

struct Status {
    int status;
    unsigned length;
};

// Holds its stream back until the host sets the word.
extern "C" __global__ void hold(const volatile unsigned *gate)
{
    while (!*gate) {
    }
}

// Notes an awaited slot's length, or -1 if it is not valid, and its first and last words.
extern "C" __global__ void note(const u64 *slot, const Status *status, long long *notes, unsigned index)
{
    bool valid = status->status > 0;
    notes[3 * index] = valid ? (long long)status->length : -1;
    notes[3 * index + 1] = valid ? slot[0] : 0;
    notes[3 * index + 2] = valid ? slot[status->length / 8 - 1] : 0;
}

extern "C" __global__ void sum(const uint4 *data, u64 count, unsigned *total)
{
    unsigned own = 0;
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        own += data[i].x + data[i].y + data[i].z + data[i].w;
    for (int lanes = 16; lanes > 0; lanes /= 2)
        own += __shfl_down_sync(~0u, own, lanes);
    if (threadIdx.x % 32 == 0)
        atomicAdd(total, own);
}

// Tells the host that it ran: with a constant, or with the slot's second word, which is 1.
extern "C" __global__ void answer(const u64 *slot, volatile unsigned *word, int reads_slot)
{
    *word = reads_slot ? (unsigned)slot[1] : 1;
}
