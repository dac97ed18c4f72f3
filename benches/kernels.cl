// Kernels that are compiled for the comparison, so that no speed is tuned to them. Each is built
// for every type and size.

#define LANE __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define SYNC                                               \
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");   \
  __builtin_amdgcn_s_barrier()

#define PRODUCT(T, N)                                                                         \
  kernel void product_##T##_##N(global T *out, global const T *a, global const T *b, int k) { \
    local T left[N][65], right[N][65];                                                        \
    T sums[N] = {0};                                                                          \
    for (int step = 0; step < k; step += N) {                                                 \
      _Pragma("unroll") for (int row = 0; row < N; row++) {                                   \
        left[row][LANE] = a[(GROUP + row) * k + step + LANE];                                 \
        right[row][LANE] = b[(step + row) * k + LANE];                                        \
      }                                                                                       \
      SYNC;                                                                                   \
      _Pragma("unroll") for (int inner = 0; inner < N; inner++)                               \
        _Pragma("unroll") for (int row = 0; row < N; row++)                                   \
          sums[row] += left[row][inner] * right[inner][LANE];                                 \
      SYNC;                                                                                   \
    }                                                                                         \
    for (int row = 0; row < N; row++)                                                         \
      out[(GROUP + row) * k + LANE] = sums[row];                                              \
  }

#define SORT(T, N)                                                   \
  kernel void sort_##T##_##N(global T *keys) {                       \
    local T held[2 << N / 2];                                        \
    held[LANE] = keys[GROUP * (2 << N / 2) + LANE];                  \
    _Pragma("unroll") for (int run = 1; run <= N / 2; run++)         \
      _Pragma("unroll") for (int gap = run - 1; gap >= 0; gap--) {   \
        SYNC;                                                        \
        int low = 2 * LANE - (LANE & ((1 << gap) - 1));              \
        T first = held[low], second = held[low + (1 << gap)];        \
        if ((first > second) != (low >> run & 1))                    \
          held[low] = second, held[low + (1 << gap)] = first;        \
      }                                                              \
    SYNC;                                                            \
    keys[GROUP * (2 << N / 2) + LANE] = held[LANE];                  \
  }

#define SIZED(T, N) PRODUCT(T, N) SORT(T, N)
#define TYPED(T) SIZED(T, 4) SIZED(T, 8) SIZED(T, 12) SIZED(T, 16) SIZED(T, 20)

TYPED(short)
TYPED(int)
TYPED(long)
TYPED(float)
TYPED(double)
