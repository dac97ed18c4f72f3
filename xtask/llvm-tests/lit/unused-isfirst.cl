// Nothing reads the SCC of the cluster barrier, not even the call that follows, so it is rewritten.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=signal_isfirst %s

// OLD: s_barrier_signal_isfirst -3
// OLD: s_swap_pc_i64

// CHECK: s_barrier_signal -3

__attribute__((noinline)) void mark(global int *out) { out[__builtin_amdgcn_workitem_id_x()] = 1; }

kernel void k(global int *out) {
  __builtin_amdgcn_s_barrier_signal_isfirst(-3);
  mark(out);
  __builtin_amdgcn_s_barrier_wait(-3);
}
