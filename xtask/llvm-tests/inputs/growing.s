// A kernel that grows by more than a page when it is rewritten for gfx1250.
.text
.globl wide
.p2align 8
.type wide,@function
wide:
.rept 600
  ds_load_2addr_b32 v[2:3], v1 offset1:32
.endr
  s_endpgm
.size wide, . - wide

.rodata
.p2align 6
.amdhsa_kernel wide
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 2
.end_amdhsa_kernel
