; gfx1250. A sleep without a limit, which LLVM turns into one of 127.
.text
.globl k
.p2align 8
.type k,@function
k:
s_monitor_sleep 0x8000
s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 16
.amdhsa_wavefront_size32 1
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.end_amdhsa_kernel
