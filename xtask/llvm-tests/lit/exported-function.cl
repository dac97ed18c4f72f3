// A device function that needs scratch registers is rewritten, though the object has no kernel.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not='fp8{{.*}} clamp' %s

// OLD: v_cvt_f32_fp8{{.*}} clamp

// CHECK: <f>:

float f(int bytes) { return __builtin_amdgcn_cvt_f32_fp8_e5m3(bytes, 1); }
