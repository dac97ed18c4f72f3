; gfx1250. A vector load goes through the kernel's own address, to a constant after its end.
.text
.globl k
.protected k
.p2align 8
.type k,@function
k:
.Lk:
s_get_pc_i64 s[20:21]
.Lb: s_add_nc_u64 s[20:21], s[20:21], .Lk-.Lb
v_mov_b32 v2, s20
v_mov_b32 v3, s21
global_load_b32 v4, v[2:3], off offset:56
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
