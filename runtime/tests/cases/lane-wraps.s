; gfx1250. In wave32, lanes 32 and 33 are lanes 0 and 1.
.text
.globl k
.protected k
.p2align 8
.type k,@function
k:
.Lk:
s_get_pc_i64 s[20:21]
.Lb: s_add_nc_u64 s[20:21], s[20:21], .La-.Lb
s_get_pc_i64 s[22:23]
.Lb2: s_add_nc_u64 s[22:23], s[22:23], .Lc-.Lb2
v_writelane_b32 v6, s20, 0
v_writelane_b32 v6, s21, 1
v_writelane_b32 v6, s22, 32
v_writelane_b32 v6, s23, 33
v_readlane_b32 s24, v6, 0
v_readlane_b32 s25, v6, 1
s_set_pc_i64 s[24:25]
.La:
ds_load_2addr_b32 v[8:9], v0 offset1:3
s_wait_dscnt 0
v_mov_b32 v4, 1
s_wait_loadcnt 0
global_store_b32 v0, v4, s[0:1]
s_endpgm
.Lc:
ds_load_2addr_b32 v[8:9], v0 offset1:3
s_wait_dscnt 0
v_mov_b32 v4, 2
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
