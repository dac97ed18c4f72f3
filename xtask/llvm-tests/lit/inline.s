// Patches go inline, and a loop that starts at a site starts at its replacement.

// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib %s -o %t.old
// RUN: hotswap-rewrite %t.old amdgcn-amd-amdhsa--gfx1250 amdgcn-amd-amdhsa--gfx1250 --output %t.new
// RUN: %llvm-objdump -d --symbolize-operands %t.new | %FileCheck %s
// RUN: %check-rewrite %t.old %t.new

// CHECK-LABEL: <swap_rows>:
// CHECK-NEXT:  v_nop
// CHECK-NEXT:  v_nop
// CHECK-NEXT:  s_setreg_b32
// CHECK-NEXT:  s_nop 0
// CHECK-NEXT:  s_load_b32 s2
// CHECK:       s_wait_kmcnt
// CHECK-EMPTY:
// CHECK-NEXT:  <[[LOOP:L[0-9]+]]>:
// CHECK-NEXT:  ds_load_b64 v[6:7], v5 offset:1536
// CHECK-NEXT:  ds_load_b64 v[4:5], v5 offset:512
// CHECK-NEXT:  s_wait_dscnt 0x0
// CHECK-NEXT:  s_wait_dscnt 0x0
// CHECK-NEXT:  ds_store_b32 v0, v6 offset:8
// CHECK-NEXT:  ds_store_b32 v0, v4 offset:20
// CHECK-NEXT:  s_wait_dscnt 0x0
// CHECK-NEXT:  s_sub_co_u32
// CHECK-NEXT:  s_cbranch_scc0 [[LOOP]]
// CHECK-NEXT:  s_endpgm

.text
.globl swap_rows
.p2align 8
.type swap_rows,@function
swap_rows:
  s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 0, 4), s4
  s_clause 1
  s_load_b32 s2, s[0:1], 0
  s_load_b32 s3, s[0:1], 8
  s_wait_kmcnt 0
.Lagain:
  ds_load_2addr_stride64_b64 v[4:7], v5 offset0:1 offset1:3
  s_wait_dscnt 0
  ds_store_2addr_b32 v0, v6, v4 offset0:2 offset1:5
  s_sub_co_u32 s2, s2, 1
  s_cbranch_scc0 .Lagain
  s_endpgm
.size swap_rows, . - swap_rows

.rodata
.p2align 6
.amdhsa_kernel swap_rows
  .amdhsa_next_free_vgpr 8
  .amdhsa_next_free_sgpr 5
.end_amdhsa_kernel
