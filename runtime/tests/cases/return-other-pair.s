; gfx1100. The callee returns with a load pending.
.text
.p2align 2
.type f,@function
f:
s_waitcnt 0
global_load_b32 v1, v0, s[0:1]
s_setpc_b64 s[40:41]
.size f, .-f
.text
.globl k
.p2align 8
.type k,@function
k:
s_call_b64 s[40:41], f
v_mov_b32 v2, v1
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 64
.amdhsa_next_free_sgpr 64
.end_amdhsa_kernel
