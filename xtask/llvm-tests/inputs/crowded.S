// A gfx1100 kernel that keeps VGPRS registers live across a site of `mad-overlap`.
.text
.globl k
.p2align 8
.type k,@function
k:
.set i, 0
.rept VGPRS
v_mov_b32 v[i], i % 60
.set i, i + 1
.endr
v_mad_u64_u32 v[2:3], null, v3, v4, 0
.set i, 0
.rept VGPRS
global_store_b32 v0, v[i], s[0:1]
.set i, i + 1
.endr
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr VGPRS
.amdhsa_next_free_sgpr 16
.amdhsa_wavefront_size32 1
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.target: amdgcn-amd-amdhsa--gfx1100
amdhsa.kernels:
  - {.name: k, .symbol: k.kd, .kernarg_segment_size: 0, .kernarg_segment_align: 8, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 32, .sgpr_count: 16, .vgpr_count: VGPRS, .max_flat_workgroup_size: 256, .args: []}
...
.end_amdgpu_metadata
