; gfx1100. `trans-use` across a return.
.text
.p2align 2
.type f,@function
f:
s_waitcnt 0
v_rcp_f32 v0, v0
s_setpc_b64 s[30:31]
.size f, .-f
.text
.globl k
.p2align 8
.type k,@function
k:
s_call_b64 s[30:31], f
v_mov_b32 v30, v0
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 64
.amdhsa_next_free_sgpr 64
.end_amdhsa_kernel
