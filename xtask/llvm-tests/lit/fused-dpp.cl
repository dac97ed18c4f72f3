// A UE5M3 conversion in a DPP form is rewritten.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co --nans f32

// OLD: v_cvt_f32_fp8_e64_dpp {{.*}} clamp

kernel void k(global float *out, global int *in) {
  int lane = __builtin_amdgcn_workitem_id_x();
  int bytes = __builtin_amdgcn_update_dpp(0, in[lane], 0xb1, 15, 15, 1);
  out[lane] = __builtin_amdgcn_cvt_f32_fp8_e5m3(bytes, 0);
}
