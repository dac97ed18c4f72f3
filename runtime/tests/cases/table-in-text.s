; gfx1250. The index is an argument, so the words before the table may be code or data.
.text
.globl k
.p2align 8
.type k,@function
k:
s_get_pc_i64 s[20:21]
.Lb: s_add_nc_u64 s[20:21], s[20:21], .Ltab-.Lb
s_load_b64 s[22:23], s[20:21], s2
s_wait_kmcnt 0
s_add_nc_u64 s[20:21], s[20:21], s[22:23]
s_set_pc_i64 s[20:21]
.Lcase0:
ds_load_2addr_b32 v[2:3], v1 offset1:3
s_wait_dscnt 0
global_store_b64 v0, v[2:3], s[0:1]
s_endpgm
.Lcase1:
tensor_load_to_lds s[4:7], s[8:15]
s_endpgm
.p2align 3
.Ltab: .quad .Lcase0-.Ltab, .Lcase1-.Ltab
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
