// A tensor load whose group 0 is the low half of group 1 is rewritten.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co

// OLD: tensor_load_to_lds s[4:7], s[4:11]

kernel void k(int8 group) { __builtin_amdgcn_tensor_load_to_lds_d2(group.lo, group, 0); }
