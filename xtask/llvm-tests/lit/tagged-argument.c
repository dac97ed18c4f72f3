// A callee removes the tag from a function pointer, and calls it.

// RUN: %gfx1250 %s -o %t.co
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=2addr %s
// RUN: %gfx1250 -Wl,-s %s -o %t.co
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=2addr %s

// OLD-COUNT-2: ds_load_2addr_b32
// CHECK: <k>:

typedef __attribute__((address_space(3))) int Shared;
typedef int Function(Shared *);

static int adds(Shared *lds) { return lds[0] + lds[7]; }
static int subtracts(Shared *lds) { return lds[0] - lds[7]; }

__attribute__((noinline)) static int apply(unsigned long tagged, Shared *lds) {
    return ((Function *)(tagged & ~3UL))(lds) + (tagged & 3);
}

__attribute__((amdgpu_kernel)) void k(int *out, Shared *lds) {
    *out = apply((unsigned long)adds + 1, lds) + apply((unsigned long)subtracts + 2, lds);
}
