; gfx1250. A table of distances leads to .Lcase, through the vector ALU.
.text
.globl k
.p2align 8
.type k,@function
k:
s_get_pc_i64 s[20:21]
s_add_nc_u64 s[20:21], s[20:21], tab@rel64+4
s_load_b64 s[22:23], s[20:21], 0
s_wait_kmcnt 0
v_add_nc_u64 v[4:5], s[20:21], s[22:23]
v_readfirstlane_b32 s20, v4
v_readfirstlane_b32 s21, v5
s_set_pc_i64 s[20:21]
ds_load_2addr_b32 v[2:3], v1 offset1:3
s_endpgm
.Lcase:
v_mov_b32 v0, 42
global_store_b32 v1, v0, s[0:1]
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
.section .rodata
.p2align 3
tab: .quad .Lcase-tab
