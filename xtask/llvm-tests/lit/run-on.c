// `big` ends in code that the compiler takes to be unreachable, and so runs on into `small`. The
// patch in `small` must still fit the VGPRs of `small`: the interpreter stops a wave at any other.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co --nans f16

// OLD: <big>:
// OLD: s_cbranch_scc
// OLD: <small>:
// OLD: v_wmma_f16_16x16x128_fp8_fp8

typedef int v16i __attribute__((ext_vector_type(16)));
typedef _Float16 v8h __attribute__((ext_vector_type(8)));

#define KERNEL __attribute__((amdgpu_kernel)) void
#define GLOBAL __attribute__((address_space(1)))
#define LANE __builtin_amdgcn_workitem_id_x()

KERNEL big(volatile GLOBAL v16i *rows, int count) {
  v16i a = rows[LANE], b = rows[LANE + 1], c = rows[LANE + 2], d = rows[LANE + 3], e = rows[LANE + 4];
  rows[0] = a, rows[1] = b, rows[2] = c, rows[3] = d, rows[4] = e;
  if (__builtin_expect(count < 0, 0)) {
    rows[9] = a;
    __builtin_amdgcn_s_sleep(1);
    __builtin_unreachable();
  }
}

KERNEL small(GLOBAL v8h *out, GLOBAL v16i *in) {
  v8h scale = out[LANE + 32];
  out[LANE] = scale * __builtin_amdgcn_wmma_f16_16x16x128_fp8_fp8(in[LANE], in[LANE + 32], 0, out[LANE], 0, 0);
}
