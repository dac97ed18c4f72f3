// An exchange at two equal offsets, which has no safe split.
.text
.globl stuck
.type stuck,@function
stuck:
  ds_storexchg_2addr_rtn_b32 v[4:5], v0, v1, v2 offset0:1 offset1:1
  s_endpgm
.size stuck, . - stuck
