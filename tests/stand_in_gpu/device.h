// What CUDA C needs of a GPU, so that generated kernels compile as host C++. It is for tests alone.
#pragma once

struct Place { unsigned x, y; };

// driver.cpp sets these, and runs a block's threads in turns from one barrier to the next.
extern "C" Place gridDim, blockIdx, threadIdx;
extern "C" void __syncthreads();

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static  // One block runs at a time.

#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
UNARY(cos) UNARY(erf) UNARY(exp) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log)
UNARY(sin) UNARY(sqrt) UNARY(tanh)
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
BINARY(fmod) BINARY(pow)

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

// Only these exist, so a kernel with an atomic on floats does not compile.
template <class T> T exchanged(T *place, T value) { T old = *place; *place = value; return old; }
inline unsigned atomicOr(unsigned *place, unsigned bits) { return exchanged(place, *place | bits); }
inline int atomicCAS(int *place, int old, int value) { return exchanged(place, *place == old ? value : *place); }
inline int atomicMin(int *place, int value) { return exchanged(place, value < *place ? value : *place); }
inline unsigned long long atomicMin(unsigned long long *place, unsigned long long value) {
    return exchanged(place, value < *place ? value : *place);
}

// What the driver finds under a kernel's name.
struct Entry {
    int parameters;
    void (*call)(const unsigned long long *arguments);
};

template <class Function, Function *kernel> struct Caller;

template <class... Parameters, void (*kernel)(Parameters...)> struct Caller<void(Parameters...), kernel> {
    static_assert(((sizeof(Parameters) == 8) && ...), "the back end passes 64 bits for each parameter");

    struct Call {  // Braces evaluate their arguments in order.
        Call(Parameters... arguments) { kernel(arguments...); }
    };

    static void call(const unsigned long long *next) { Call{(Parameters)*next++...}; }
    static constexpr Entry entry{sizeof...(Parameters), call};
};

#define ENTRY(kernel) extern "C" const Entry kernel##_entry = Caller<decltype(kernel), kernel>::entry;
