; gfx1250. The computed jump can land on the load, which so needs a mask clear of its own.
.text
.globl k
.p2align 8
.type k,@function
k:
s_get_pc_i64 s[20:21]
s_add_co_u32 s20, s20, s12
s_add_co_ci_u32 s21, s21, 0
s_set_pc_i64 s[20:21]
s_pack_hh_b32_b16 s4, 0, s4
tensor_load_to_lds s[0:3], s[4:11]
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
