// Two translation units give two notes and a repeated descriptor name. A count in each note
// outgrows its byte, so the notes move to a new segment, which LLVM's tools must still accept.

// DEFINE: %{as} = %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -x assembler -c %s
// RUN: %{as} -Wa,-defsym,FIRST=1 -o %t.first.o
// RUN: %{as} -Wa,-defsym,FIRST=0 -o %t.second.o
// RUN: %ld.lld -shared %t.first.o %t.second.o -o %t.old
// RUN: gfxpatch rewrite %t.old -o %t.new
// RUN: %llvm-readelf --all %t.new 2>&1 | %FileCheck --implicit-check-not=warning %s
// RUN: %llvm-objdump -D -j .rodata %t.new | %FileCheck --check-prefix=DESCRIPTORS %s
// RUN: gfxpatch rewrite %t.new -o %t.again && cmp %t.new %t.again

// RUN: llvm-strip %t.new -o %t.stripped 2>&1 | count 0
// RUN: %llvm-readelf --all %t.stripped 2>&1 | %FileCheck --implicit-check-not=warning %s
// RUN: %llvm-objdump -d %t.stripped | %FileCheck --check-prefix=CODE %s
// RUN: gfxpatch rewrite %t.stripped -o %t.again && cmp %t.stripped %t.again

// RUN: not gfxpatch rewrite %t.first.o --dry-run 2>&1 | %FileCheck --check-prefix=UNLINKED %s

// Notes name a kernel only by its descriptor, so both entries get the higher count.
// CHECK:         .note NOTE [[#%x,ADDRESS:]] [[#%x,OFFSET:]] [[#%x,SIZE:]]
// CHECK-COUNT-2: LOAD {{.*}} R E
// CHECK:         NOTE 0x[[#%.6x,OFFSET]] 0x[[#%.16x,ADDRESS]] {{[^ ]+}} 0x[[#%.6x,SIZE]]
// CHECK:         .gfx1250_revision: A0
// CHECK:         .vgpr_count: 129
// CHECK:         .gfx1250_revision: A0
// CHECK:         .vgpr_count: 129

// DESCRIPTORS: .amdhsa_next_free_vgpr 144
// DESCRIPTORS: .amdhsa_next_free_vgpr 128

// CODE: ds_store_b32 v128, v0
// CODE: ds_store_b32 v127, v0

// UNLINKED: link it first

.macro use register
  v_add_nc_u32 v0, v\register, v0
.endm

.text
.p2align 8
.type same,@function
same:
  ds_store_addtid_b32 v0
  .altmacro
  .set register, 0
  .rept 127 + FIRST
  use %register
  .set register, register + 1
  .endr
  .noaltmacro
  s_endpgm
.size same, . - same

.rodata
.p2align 6
.amdhsa_kernel same
  .amdhsa_next_free_vgpr 127 + FIRST
  .amdhsa_next_free_sgpr 8
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: same
    .symbol: same.kd
    .gfx1250_revision: B0
    .kernarg_segment_size: 0
    .kernarg_segment_align: 4
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .max_flat_workgroup_size: 32
    .wavefront_size: 32
    .sgpr_count: 8
    .vgpr_count: 127
.end_amdgpu_metadata
