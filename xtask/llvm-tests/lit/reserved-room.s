// A function that ends in enough no-ops gets trampolines there, and nothing moves.

// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib %s -o %t.old
// RUN: hotswap-rewrite %t.old amdgcn-amd-amdhsa--gfx1250 amdgcn-amd-amdhsa--gfx1250 \
// RUN:   --dump %t.new --check-idempotent | %FileCheck --check-prefix=STATUS %s
// RUN: %llvm-objdump -d --symbolize-operands %t.new | %FileCheck %s
// RUN: %llvm-readelf --segments --symbols %t.old > %t.old.tables
// RUN: %llvm-readelf --segments --symbols %t.new | diff %t.old.tables -

// STATUS:      REWRITE: SUCCESS
// STATUS-NEXT: IDEMPOTENT: YES

// CHECK-LABEL: <roomy>:
// CHECK-NEXT:  s_branch [[BODY:L[0-9]+]]
// CHECK:       <[[BACK:L[0-9]+]]>:
// CHECK:       v_add_f32_e32 v1, v2, v3
// CHECK-NEXT:  s_endpgm
// CHECK:       <[[BODY]]>:
// CHECK-NEXT:  ds_load_b32 v2, v0 offset:4
// CHECK-NEXT:  ds_load_b32 v3, v0 offset:36
// CHECK-NEXT:  s_wait_dscnt 0x0
// CHECK-NEXT:  s_branch [[BACK]]

.text
.globl roomy
.p2align 8
.type roomy,@function
roomy:
  ds_load_2addr_b32 v[2:3], v0 offset0:1 offset1:9
  s_wait_dscnt 0
  v_add_f32 v1, v2, v3
  s_endpgm
  .rept 12
  s_nop 0
  .endr
.size roomy, . - roomy

.rodata
.p2align 6
.amdhsa_kernel roomy
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 2
.end_amdhsa_kernel
