; gfx1250. The store reads M0 and may be replayed, so a patch must wait before it changes M0.
.text
.globl k
.p2align 8
.type k,@function
k:
s_mov_b32 m0, 0xffff
global_store_block v0, v[32:63], s[0:1]
cluster_load_b32 v1, v2, s[0:1]
s_wait_loadcnt 0
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 64
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
