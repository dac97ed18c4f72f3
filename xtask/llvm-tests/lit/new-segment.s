// A kernel that outgrows the code range goes to a new segment. Its branches no longer reach and
// become long ones, and it still finds its table.

// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib %s -o %t.old
// RUN: hotswap-rewrite %t.old amdgcn-amd-amdhsa--gfx1250 amdgcn-amd-amdhsa--gfx1250 --output %t.new
// RUN: %llvm-readelf --segments %t.new | %FileCheck --check-prefix=SEGMENTS %s
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=2addr %s
// RUN: %check-rewrite %t.old %t.new | %FileCheck --check-prefix=TALLY %s

// SEGMENTS-COUNT-2: LOAD {{.*}} R E
// TALLY: 1 functions (0 forwarded), 8000 sites, 3 branches (2 relaxed), 1 address builders

// CHECK:       Disassembly of section .text:
// CHECK:       Disassembly of section
// CHECK-LABEL: <grows>:
// CHECK:       s_set_pc_i64
// CHECK:       ds_load_b32 v2, v0
// CHECK:       s_set_pc_i64
// CHECK:       s_endpgm
// CHECK-NEXT:  s_code_end

.text
.globl grows
.p2align 8
.type grows,@function
grows:
  s_get_pc_i64 s[2:3]
  s_add_co_u32 s2, s2, rounds@rel32@lo+4
  s_add_co_ci_u32 s3, s3, rounds@rel32@hi+12
  s_load_b32 s4, s[2:3], 0
  s_wait_kmcnt 0
.Lagain:
  s_sub_co_u32 s4, s4, 1
  s_cbranch_scc1 .Ldone
  s_cbranch_execz .Lagain
  .rept 8000
  ds_load_2addr_b32 v[2:3], v0 offset1:1
  .endr
  s_branch .Lagain
.Ldone:
  s_endpgm
.size grows, . - grows

.rodata
rounds:
  .long 3
.p2align 6
.amdhsa_kernel grows
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 16
  .amdhsa_inst_pref_size 1
.end_amdhsa_kernel
