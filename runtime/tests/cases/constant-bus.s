; gfx1250. The patched instruction may have only two scalar sources.
.text
.globl k
.p2align 8
.type k,@function
k:
v_mad_co_u64_u32 v[0:1], null, src_flat_scratch_base_lo, s5, src_flat_scratch_base_lo
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
