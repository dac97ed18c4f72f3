; gfx1250. `big` runs on into `small`, whose patch must fit the allocations of both.
.text
.globl big
.p2align 8
.type big,@function
big:
v_mov_b32 v16, 0
v_mov_b32 v100, 0
.size big, .-big
.rodata
.p2align 6
.amdhsa_kernel big
.amdhsa_next_free_vgpr 128
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
.text
.globl small
.p2align 8
.type small,@function
small:
ds_store_addtid_b32 v0
global_store_b128 v0, v[0:3], s[0:1]
global_store_b128 v0, v[4:7], s[0:1]
global_store_b128 v0, v[8:11], s[0:1]
global_store_b128 v0, v[12:15], s[0:1]
s_endpgm
.size small, .-small
.rodata
.p2align 6
.amdhsa_kernel small
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
