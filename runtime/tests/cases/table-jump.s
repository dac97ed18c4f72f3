; gfx1100. The load is pending across a jump to a label from a table.
.data
tab: .quad .Lc
.text
.globl k
.p2align 8
.type k,@function
k:
s_getpc_b64 s[20:21]
s_add_u32 s20, s20, tab@rel32@lo+4
s_addc_u32 s21, s21, tab@rel32@hi+12
s_load_b64 s[22:23], s[20:21], 0
s_waitcnt 0
global_load_b32 v1, v0, s[0:1]
s_setpc_b64 s[22:23]
.Lc: v_mov_b32 v2, v1
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 64
.amdhsa_next_free_sgpr 64
.end_amdhsa_kernel
