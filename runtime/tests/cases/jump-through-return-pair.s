; gfx1250. The first jump through s[30:31] is no return, so s4 is live and v0 ends as 0x10003.
.text
.p2align 2
.type f,@function
f:
s_mov_b64 s[40:41], s[30:31]
s_mov_b32 s4, 0x10003
s_get_pc_i64 s[20:21]
s_add_nc_u64 s[20:21], s[20:21], tab@rel64+4
s_load_b64 s[30:31], s[20:21], 0
s_wait_kmcnt 0
tensor_load_to_lds s[0:3], s[4:11]
s_set_pc_i64 s[30:31]
.Lcase:
v_mov_b32 v0, s4
s_set_pc_i64 s[40:41]
.size f, .-f
.text
.globl k
.p2align 8
.type k,@function
k:
s_get_pc_i64 s[0:1]
s_add_nc_u64 s[0:1], s[0:1], f@rel64+4
s_swap_pc_i64 s[30:31], s[0:1]
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 64
.end_amdhsa_kernel
.data
.p2align 3
tab: .quad .Lcase
