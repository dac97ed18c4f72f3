; gfx1250. The first float at .Ldata reads as an s_clause, and must be kept.
.text
.globl k
.p2align 8
.type k,@function
k:
s_get_pc_i64 s[20:21]
s_load_b32 s4, s[20:21], 0x20
s_wait_kmcnt 0
v_mov_b32 v1, s4
global_store_b32 v0, v1, s[0:1]
s_endpgm
.Ldata: .long 0xbf850001, 0x3f800000
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
