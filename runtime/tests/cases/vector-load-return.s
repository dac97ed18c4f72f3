; gfx1250. A callee copies its return address to VGPRs, and loads a constant through it.
.text
.p2align 2
.type f,@function
f:
v_mov_b32 v2, s30
v_mov_b32 v3, s31
global_load_b32 v4, v[2:3], off offset:256
s_wait_loadcnt 0
s_set_pc_i64 s[30:31]
.size f, .-f
.text
.globl k
.protected k
.p2align 8
.type k,@function
k:
.Lk:
s_call_i64 s[30:31], f
.Lb:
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
