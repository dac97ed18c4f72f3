; gfx1250. Only a data word names v40, so a patch cannot count on it.
.text
.globl k
.p2align 8
.type k,@function
k:
ds_store_addtid_b32 v0
global_store_b128 v0, v[0:3], s[0:1]
global_store_b128 v0, v[4:7], s[0:1]
global_store_b128 v0, v[8:11], s[0:1]
global_store_b128 v0, v[12:15], s[0:1]
s_endpgm
.long 0x7e500280
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
