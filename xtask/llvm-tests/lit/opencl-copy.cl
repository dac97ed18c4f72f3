// clang adds a copy of each OpenCL kernel that nothing calls. It is rewritten too.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co --nans f32
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not='fp8{{.*}} clamp' %s

// OLD: <__clang_ocl_kern_imp_k>:
// OLD: v_cvt_f32_fp8{{.*}} clamp

// CHECK: <k>:

kernel void k(global float *out, int bytes) { *out = __builtin_amdgcn_cvt_f32_fp8_e5m3(bytes, 0); }
