// A patch has the line and the unwind rules of its site wherever it lies: in reserved room, in a
// trampoline of a pinned kernel, or in a new segment. The assembler writes addresses, not lengths.

// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib -gdwarf-5 %s -o %t
// RUN: %check-debug %t entry | %FileCheck %s
// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib -gdwarf-4 %s -o %t
// RUN: %check-debug %t entry | %FileCheck %s

// CHECK:      [[#ALL:]] instructions:
// CHECK-SAME: [[#ALL]] with a line, [[#ALL]] in a range, [[#ALL]] in a frame; 4 trampolines

.cfi_sections .debug_frame, .eh_frame
.text
.type roomy,@function
roomy:
  .cfi_startproc
  ds_store_2addr_b32 v0, v1, v2 offset1:1
  .cfi_llvm_def_aspace_cfa 64, 0, 6
  v_not_b32 v1, v1
  .cfi_undefined 2561
  ds_store_2addr_b32 v0, v1, v2 offset1:2
  .cfi_same_value 2561
  s_set_pc_i64 s[30:31]
  .rept 20
  s_nop 0
  .endr
  .cfi_endproc
.size roomy, . - roomy

.macro kernel name
.pushsection .rodata
.p2align 6
.amdhsa_kernel \name
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 16
.end_amdhsa_kernel
.popsection
.globl \name
.p2align 8
.type \name,@function
.endm

kernel pinned
pinned:
  .cfi_startproc
  s_get_pc_i64 s[2:3]
  v_mov_b32 v1, s2
  ds_store_2addr_b32 v0, v1, v2 offset1:3
  .cfi_undefined 16
  ds_store_2addr_b32 v0, v1, v2 offset1:4
  s_endpgm
  .cfi_endproc
.size pinned, . - pinned

kernel grows
grows:
  .cfi_startproc
  .rept 100
  ds_store_2addr_b32 v0, v1, v2 offset1:5
  .endr
  .cfi_undefined 16
  s_endpgm
  .cfi_endproc
.size grows, . - grows
