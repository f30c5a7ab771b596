// Stands in for libcublas, with plain loops over column-major matrices.

#include <cstddef>
#include <functional>

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, INVALID_VALUE = 7 };
enum Type { FLOAT = 0, DOUBLE = 1 };
enum Arithmetic { IN_FLOAT = 68, IN_DOUBLE = 70, IN_TF32 = 77 };

int enqueue(std::function<void()> work);

namespace {

struct Handle { void *stream, *workspace; };

struct Matrices {
    void *first;
    bool transposed;
    long long column_stride, matrix_stride;

    template <class T> T &at(long long matrix, long long row, long long column) const {
        long long within = transposed ? column + row * column_stride : row + column * column_stride;
        return ((T *)first)[matrix * matrix_stride + within];
    }
};

double shortened(double factor) { return factor; }
float shortened(float factor) { return __builtin_bit_cast(float, __builtin_bit_cast(int, factor) & ~0x1FFF); }

template <class T>
Status multiply(int count, int m, int n, int k, Matrices a, Matrices b, Matrices c, void *scale, void *kept, bool tf32) {
    if (*(T *)scale != 1 || *(T *)kept != 0) return INVALID_VALUE;
    auto work = [=] {
        for (int matrix = 0; matrix < count; matrix++)
            for (int column = 0; column < n; column++)
                for (int row = 0; row < m; row++) {
                    T sum = 0;
                    for (int term = 0; term < k; term++) {
                        T left = a.at<T>(matrix, row, term), right = b.at<T>(matrix, term, column);
                        sum += tf32 ? shortened(left) * shortened(right) : left * right;
                    }
                    c.at<T>(matrix, row, column) = sum;
                }
    };
    return enqueue(work) ? NOT_INITIALIZED : SUCCESS;
}

}  // namespace

extern "C" {

Status cublasCreate_v2(Handle **handle) { return *handle = new Handle{}, SUCCESS; }
Status cublasSetStream_v2(Handle *handle, void *stream) { return *handle = {stream, nullptr}, SUCCESS; }
Status cublasSetWorkspace_v2(Handle *handle, void *memory, size_t) { return handle->workspace = memory, SUCCESS; }

Status cublasGemmStridedBatchedEx(Handle *handle, int a_transposed, int b_transposed, int m, int n, int k, void *scale,
                                  void *a, Type a_type, int a_columns, long long a_matrices,
                                  void *b, Type b_type, int b_columns, long long b_matrices, void *kept,
                                  void *c, Type c_type, int c_columns, long long c_matrices,
                                  int count, Arithmetic arithmetic, int) {
    if (!handle->stream || !handle->workspace) return NOT_INITIALIZED;
    bool overlaps = a_columns < (a_transposed ? k : m) || b_columns < (b_transposed ? n : k) || c_columns < m;
    bool suits = c_type == DOUBLE ? arithmetic == IN_DOUBLE : arithmetic == IN_FLOAT || arithmetic == IN_TF32;
    if (overlaps || !suits || a_type != c_type || b_type != c_type) return INVALID_VALUE;
    return (c_type == DOUBLE ? multiply<double> : multiply<float>)(
        count, m, n, k, {a, a_transposed == 1, a_columns, a_matrices}, {b, b_transposed == 1, b_columns, b_matrices},
        {c, false, c_columns, c_matrices}, scale, kept, arithmetic == IN_TF32);
}
}
