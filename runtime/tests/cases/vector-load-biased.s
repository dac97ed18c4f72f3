; gfx1250. A load's base lies outside the code, and its offset leads back in.
.text
.globl k
.protected k
.p2align 8
.type k,@function
k:
.Lk:
s_get_pc_i64 s[20:21]
.Lb: s_add_nc_u64 s[20:21], s[20:21], .Ld-0x4000-.Lb
v_mov_b32 v2, 0
global_load_b32 v4, v2, s[20:21] offset:0x4000
s_wait_loadcnt 0
global_store_b32 v0, v4, s[0:1]
s_endpgm
.Ld: .long 0xbf850001, 0x3f800000
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 48
.end_amdhsa_kernel
