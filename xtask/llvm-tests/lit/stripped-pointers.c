// Functions without symbols are found through their pointers, even if one is tagged or never returns.

// RUN: %gfx1250 -Wl,-s %s -o %t.co
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: gfxpatch verify %t.co %t.new
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=2addr %s

// OLD-COUNT-3: ds_load_2addr_b32
// CHECK: <k>:

typedef __attribute__((address_space(3))) int Shared;
typedef int Function(Shared *);

static int ends(Shared *lds) {
    lds[1] = lds[0] + lds[7];
    __builtin_amdgcn_endpgm();
}
static int adds(Shared *lds) { return lds[0] + lds[7]; }
static int subtracts(Shared *lds) { return lds[0] - lds[7]; }

Function *table[] = {ends, adds};

__attribute__((amdgpu_kernel)) void k(volatile long *out, Shared *lds, int choice) {
    out[1] = (long)subtracts | (choice & 1);
    out[0] = ((Function *)(out[1] & ~3L))(lds) + table[choice & 1](lds);
}
