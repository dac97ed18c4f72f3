; gfx1100. 16-bit loads of different queues need a wait between them, as clang 22 gives them.
.text
.globl k
.p2align 8
.type k,@function
k:
  global_load_d16_hi_b16 v4, v1, s[2:3]
  ds_load_u16_d16 v4, v2
  s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.amdhsa_wavefront_size32 1
.end_amdhsa_kernel
