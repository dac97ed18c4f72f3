// A product whose accumulator is an inline constant is rewritten.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co --nans f16

// OLD: v_wmma_f16_16x16x128_fp8_fp8 {{.*}}, 1.0

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel void k(global half8 *out, global int16 *in) {
  int lane = __builtin_amdgcn_workitem_id_x();
  out[lane] = __builtin_amdgcn_wmma_f16_16x16x128_fp8_fp8(in[lane], in[lane + 32], 0, (half8)(1.0h), 0, 0);
}
