// Stands in for libcuda, under NVIDIA's own Python bindings. The "GPU's" memory is the host's.
//
// It is as strict as the real one may be: work waits in the stream until someone waits for it, new memory
// holds NaNs, a capture refuses what cannot be captured, and threads run in a new order at each launch.

#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

struct Place { unsigned x, y; };
struct Entry {
    int parameters;
    void (*call)(const unsigned long long *arguments);
};

using Work = std::vector<std::function<void()>>;

enum Status {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
    INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900,
};

constexpr unsigned THREADS = 256, STACK_BYTES = 1 << 17;

extern "C" { Place gridDim, blockIdx, threadIdx; }

namespace {

long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }
size_t capacity() { return setting("STAND_IN_GPU_BYTES", 1L << 32); }

Work stream, *captured;
std::map<void *, size_t> allocations;
size_t used;
thread_local void *context;

Status drain() {
    if (captured) return CAPTURE_UNSUPPORTED;
    Work due;
    due.swap(stream);
    for (auto &each : due) each();
    return SUCCESS;
}

// Each thread of a block has a stack of its own, on which it waits at a barrier.
struct Thread { void *resume[5]; bool done; } threads[THREADS];
void *scheduler[5];
const Entry *kernel;
const unsigned long long *arguments;
bool may_wait;

[[gnu::noipa]] void jump(void **to) { __builtin_longjmp(to, 1); }
[[gnu::noipa]] void switch_to(void **to, void **from) { if (!__builtin_setjmp(from)) jump(to); }

void serve() {
    for (Thread &own = threads[threadIdx.x];; own.done = true) {
        switch_to(scheduler, own.resume);
        kernel->call(arguments);
    }
}

[[gnu::noipa]] void start_thread() {
    ucontext_t start;
    getcontext(&start);
    start.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&start, serve, 0);
    if (!__builtin_setjmp(scheduler)) setcontext(&start);
}

void fail(const char *problem) { fprintf(stderr, "stand-in GPU: %s\n", problem), abort(); }

// Whether it came to the kernel's end, rather than to a barrier.
bool take_turn(unsigned thread) {
    threads[threadIdx.x = thread].done = false;
    switch_to(threads[thread].resume, scheduler);
    return threads[thread].done;
}

void run_block(unsigned order) {
    for (bool done = false, first = true; !done; first = false) {
        may_wait = true;
        done = take_turn(order);
        may_wait = !(done && first);
        for (unsigned turn = 1; turn < THREADS; turn++)
            if (!may_wait) threadIdx.x = turn ^ order, kernel->call(arguments);
            else if (take_turn(turn ^ order) != done) fail("not all threads came to a barrier");
    }
}

void run_grid(const Entry *entry, Place grid, const unsigned long long *values) {
    static unsigned launches;
    if (!launches++) for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) start_thread();
    kernel = entry, arguments = values, gridDim = grid;
    for (unsigned count = grid.x * grid.y, turn = 0; turn < count; turn++) {
        unsigned block = launches % 2 ? turn : count - 1 - turn;
        blockIdx = {block % grid.x, block / grid.x};
        run_block((launches + turn) * 0x9E3779B9U >> 24);
    }
}

Status allocate(void **address, size_t size, size_t counted) {
    if (!context || !size) return context ? INVALID_VALUE : INVALID_CONTEXT;
    if (captured) return CAPTURE_UNSUPPORTED;
    if (used + counted > capacity() || posix_memalign(address, 256, size)) return OUT_OF_MEMORY;
    memset(*address, 0xFF, size);
    used += allocations[*address] = counted;
    return SUCCESS;
}

}  // namespace

Status enqueue(std::function<void()> work) {
    if (!context) return INVALID_CONTEXT;
    (captured ? *captured : stream).push_back(work);
    return SUCCESS;
}

extern "C" {

void __syncthreads() {
    if (!may_wait) fail("not all threads came to a barrier");
    switch_to(scheduler, threads[threadIdx.x].resume);
}

Status cuGetProcAddress_v2(const char *name, void **function, int, unsigned long long, int *) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    return SUCCESS;
}

Status cuInit(unsigned) {
    static const pid_t first = getpid();
    if (getpid() != first) return NOT_INITIALIZED;  // A started driver does not survive a fork.
    return setting("STAND_IN_GPUS", 2) ? SUCCESS : NO_DEVICE;
}

Status cuDriverGetVersion(int *version) { return *version = setting("STAND_IN_DRIVER", 13000), SUCCESS; }
Status cuDeviceGetCount(int *count) { return *count = setting("STAND_IN_GPUS", 2), SUCCESS; }

Status cuDeviceGet(int *device, int number) {
    return (*device = number) < setting("STAND_IN_GPUS", 2) ? SUCCESS : INVALID_DEVICE;
}

Status cuDeviceGetName(char *name, int size, int device) {
    return snprintf(name, size, "Stand-in %d", device), SUCCESS;
}

Status cuDeviceGetAttribute(int *value, int attribute, int) {
    constexpr int MAJOR = 75, MINOR = 76;
    *value = attribute == MAJOR ? 8 : 0;
    return attribute == MAJOR || attribute == MINOR ? SUCCESS : INVALID_VALUE;
}

Status cuDevicePrimaryCtxRetain(void **made, int) { return *made = &stream, SUCCESS; }
Status cuCtxSetCurrent(void *given) { return context = given, SUCCESS; }
Status cuStreamCreate(void **made, unsigned) { return *made = &stream, context ? SUCCESS : INVALID_CONTEXT; }
Status cuStreamSynchronize(void *given) { return given == &stream ? drain() : INVALID_VALUE; }

Status cuDeviceTotalMem(size_t *total, int) { return *total = capacity(), SUCCESS; }
Status cuMemGetInfo(size_t *free, size_t *total) { return *free = (*total = capacity()) - used, SUCCESS; }
Status cuMemAlloc(void **address, size_t size) { return allocate(address, size, size); }
Status cuMemHostAlloc(void **address, size_t size, unsigned) { return allocate(address, size, 0); }
Status cuMemHostGetDevicePointer(void **seen, void *address, unsigned) { return *seen = address, SUCCESS; }

Status cuMemFree(void *address) {
    if (captured || !allocations.count(address)) return captured ? CAPTURE_UNSUPPORTED : INVALID_VALUE;
    used -= allocations.extract(address).mapped();
    return free(address), SUCCESS;
}

Status cuMemFreeHost(void *address) { return cuMemFree(address); }

Status cuMemcpyDtoDAsync(void *to, const void *from, size_t size, void *given) {
    return given == &stream ? enqueue([=] { memcpy(to, from, size); }) : INVALID_VALUE;
}

Status cuMemcpyHtoDAsync(void *to, const void *from, size_t size, void *given) {
    return captured ? CAPTURE_UNSUPPORTED : cuMemcpyDtoDAsync(to, from, size, given);
}

Status cuMemcpyDtoHAsync(void *to, const void *from, size_t size, void *given) {
    return cuMemcpyHtoDAsync(to, from, size, given);
}

// The image is the path of what nvrtc.cpp has built.
Status cuModuleLoadData(void **module, const char *image) {
    if (captured) return CAPTURE_UNSUPPORTED;
    return (*module = dlopen(image, RTLD_NOW)) ? SUCCESS : INVALID_IMAGE;
}

Status cuModuleGetFunction(void **function, void *module, const char *name) {
    return (*function = dlsym(module, (std::string(name) + "_entry").c_str())) ? SUCCESS : NOT_FOUND;
}

Status cuLaunchKernel(const Entry *entry, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                      unsigned threads_y, unsigned threads_z, unsigned shared_bytes, void *given,
                      unsigned long long **places, void **extra) {
    bool grid_fits = x && x < 1U << 31 && y && y < 1U << 16 && z == 1;
    bool block_fits = threads_x == THREADS && threads_y * threads_z == 1 && !shared_bytes;
    if (!grid_fits || !block_fits || given != &stream || extra) return INVALID_VALUE;
    std::vector<unsigned long long> values;
    for (int at = 0; at < entry->parameters; at++) values.push_back(*places[at]);
    return enqueue([=] { run_grid(entry, {x, y}, values.data()); });
}

Status cuStreamBeginCapture(void *given, int) {
    if (given != &stream || captured) return INVALID_VALUE;
    return captured = new Work, SUCCESS;
}

Status cuStreamEndCapture(void *, Work **graph) {
    *graph = captured, captured = nullptr;
    return *graph ? SUCCESS : INVALID_VALUE;
}

Status cuGraphInstantiateWithFlags(Work **made, Work *graph, unsigned long long) {
    return *made = new Work(*graph), SUCCESS;
}

Status cuGraphLaunch(Work *graph, void *given) {
    return given == &stream ? enqueue([=] { for (auto &each : *graph) each(); }) : INVALID_VALUE;
}

Status cuGraphDestroy(Work *graph) { return delete graph, SUCCESS; }
Status cuGraphExecDestroy(Work *graph) { return delete graph, SUCCESS; }
}
