; gfx1250. `first` has no size, and branches past a constant that reads as padding.
.text
.globl first
.p2align 8
.type first,@function
first:
s_get_pc_i64 s[20:21]
s_add_nc_u64 s[20:21], s[20:21], .Lconstant@rel64+4
s_load_b64 s[20:21], s[20:21], 0
s_wait_kmcnt 0
v_mov_b32 v8, s21
s_cbranch_scc1 .Lend
s_endpgm
.Lconstant: .long 0xbf800000, 0xbf800000
.Lend:
.globl second
.p2align 8
.type second,@function
second:
ds_store_2addr_b32 v0, v1, v2 offset1:1
global_store_b32 v3, v8, s[0:1]
s_endpgm
.size second, .-second
.rodata
.p2align 6
.amdhsa_kernel first
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
.p2align 6
.amdhsa_kernel second
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
