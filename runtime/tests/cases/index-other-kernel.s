; gfx1250. A load with a run-time index reads a table in another kernel.
.text
.globl k
.protected k
.p2align 8
.type k,@function
k:
.Lk:
s_get_pc_i64 s[20:21]
.Lb: s_and_b32 s6, s2, 4
s_load_b32 s4, s[20:21], s6 offset:256
s_wait_kmcnt 0
v_mov_b32 v4, s4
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
s_endpgm
.Ld: .long 0xbf850001, 0x3f800000
.size k2, .-k2
.rodata
.p2align 6
.amdhsa_kernel k2
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 48
.end_amdhsa_kernel
