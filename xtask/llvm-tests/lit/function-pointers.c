// Compiled functions grow, yet a table of pointers to them stays valid: each keeps its address,
// if need be as a jump to its body.

// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nogpulib -nostdlib -O2 %s -o %t.old
// RUN: %llvm-objdump -d %t.old | %FileCheck --check-prefix=OLD %s
// RUN: hotswap-rewrite %t.old amdgcn-amd-amdhsa--gfx1250 amdgcn-amd-amdhsa--gfx1250 --output %t.new
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=2addr %s
// RUN: %check-rewrite %t.old %t.new | %FileCheck --check-prefix=TALLY %s

// OLD-LABEL: <sum>:
// OLD:       ds_load_2addr_b32
// OLD-LABEL: <dispatch>:
// OLD:       s_swap_pc_i64

// CHECK-LABEL: <sum>:
// CHECK-NEXT:  s_branch {{.*}} <sum.moved>
// CHECK-LABEL: <sum.moved>:
// CHECK:       ds_load_b32
// CHECK-NEXT:  ds_load_b32

// TALLY: 3 functions ({{[12]}} forwarded)

#define LDS __attribute__((address_space(3)))

static float sum(LDS float *row) { return row[0] + row[7]; }
static float product(LDS float *row) { return row[2] * row[11]; }

float (*reducers[])(LDS float *) = {sum, product};

__attribute__((amdgpu_kernel)) void dispatch(float *out, LDS float *row, int choice) {
  float (*reducer)(LDS float *) = reducers[choice];
  *out = reducer == sum ? -reducer(row + 1) : reducer(row);
}
