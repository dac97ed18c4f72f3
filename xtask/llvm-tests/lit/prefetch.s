// The `prefetch` set gives each kernel its size in lines of 128 bytes, as far as the field holds it,
// whatever its author wrote. Nothing else changes.

// DEFINE: %{cpu} =
// DEFINE: %{most} =
// DEFINE: %{check} = %clang -target amdgcn-amd-amdhsa -mcpu=%{cpu} -nostdlib %s -o %t.old \
// DEFINE:   && gfxpatch rewrite --rules prefetch %t.old -o %t.new \
// DEFINE:   && %llvm-objdump -D -j .rodata %t.new | %FileCheck -DMOST=%{most} %s \
// DEFINE:   && not cmp -l %t.old %t.new | %FileCheck --check-prefix=BYTES %s

// REDEFINE: %{cpu} = gfx1100
// REDEFINE: %{most} = 63
// RUN: %{check}
// REDEFINE: %{cpu} = gfx1200
// REDEFINE: %{most} = 255
// RUN: %{check}
// REDEFINE: %{cpu} = gfx1250
// RUN: %{check}

// CHECK: .amdhsa_inst_pref_size 1{{$}}
// CHECK: .amdhsa_inst_pref_size 2{{$}}
// CHECK: .amdhsa_inst_pref_size 5{{$}}
// CHECK: .amdhsa_inst_pref_size [[MOST]]{{$}}

// The last field spans two bytes.
// BYTES-COUNT-4: {{^.+$}}
// BYTES-NOT: {{.}}

.macro kernel name, bytes, stated
.text
.globl \name
.p2align 8
.type \name,@function
\name:
  .rept \bytes / 4 - 1
  v_not_b32 v0, v0
  .endr
  s_endpgm
.size \name, . - \name
.rodata
.p2align 6
.amdhsa_kernel \name
  .amdhsa_next_free_vgpr 1
  .amdhsa_next_free_sgpr 1
  .amdhsa_inst_pref_size \stated
.end_amdhsa_kernel
.endm

kernel exact, 128, 1
kernel too_much, 132, 9
kernel switched_off, 600, 0
kernel huge, 40000, 1
