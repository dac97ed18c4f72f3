; gfx1250. A vector load's offset reaches a constant in another kernel, which has a site.
.text
.globl k
.protected k
.p2align 8
.type k,@function
k:
.Lk:
s_get_pc_i64 s[20:21]
.Lb: v_mov_b32 v2, 0
global_load_b32 v4, v2, s[20:21] offset:268
s_wait_loadcnt 0
global_store_b32 v0, v4, s[0:1]
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 48
.end_amdhsa_kernel
.text
.globl k2
.protected k2
.p2align 8
.type k2,@function
k2:
.Lk2:
ds_load_2addr_b32 v[8:9], v0 offset1:3
s_wait_dscnt 0
s_endpgm
.Ld: .long 0x3f800000
.size k2, .-k2
.rodata
.p2align 6
.amdhsa_kernel k2
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 48
.end_amdhsa_kernel
