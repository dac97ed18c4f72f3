// The copy of an OpenCL kernel is rewritten even if all of its VGPRs are live, since nothing calls it.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: gfxpatch verify %t.co %t.new
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not='fp8{{.*}} clamp' %s

// OLD: <__clang_ocl_kern_imp_k>:
// OLD: v_cvt_f32_fp8{{.*}} clamp

// CHECK: <k>:

#define COUNT 240

kernel void k(volatile global float *values, global int *bytes) {
    int lane = __builtin_amdgcn_workitem_id_x();
    float live[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++) live[i] = values[lane + i * 64];
    float scale = __builtin_amdgcn_cvt_f32_fp8_e5m3(bytes[lane], 0);
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[lane + i * 64] = live[i] * scale;
}
