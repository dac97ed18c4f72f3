; gfx1250. A safe vector instruction or v_nop must directly follow (llvm/llvm-project 214406).
.text
.globl k
.p2align 8
.type k,@function
k:
v_perm_pk16_b4_u4 v[0:1], v2, v3, v[4:5]
s_nop 0
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 16
.amdhsa_wavefront_size32 1
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.end_amdhsa_kernel
