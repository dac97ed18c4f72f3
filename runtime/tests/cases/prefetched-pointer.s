; gfx1250. The address of `h` is prefetched, and is an argument of `g` too.
.text
.p2align 2
.type g,@function
g:
s_load_b32 s6, s[4:5], 0
s_wait_kmcnt 0
v_mov_b32 v0, s6
s_set_pc_i64 s[30:31]
.size g, .-g
.text
.type h,@function
h: s_set_pc_i64 s[30:31]
.size h,4
.globl k
.p2align 8
.type k,@function
k:
ds_load_2addr_b32 v[2:3], v1 offset1:3
s_get_pc_i64 s[4:5]
s_add_nc_u64 s[4:5], s[4:5], h@rel64+4
s_prefetch_inst s[4:5], 0, null, 1
s_get_pc_i64 s[0:1]
s_add_nc_u64 s[0:1], s[0:1], g@rel64+4
s_swap_pc_i64 s[30:31], s[0:1]
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
