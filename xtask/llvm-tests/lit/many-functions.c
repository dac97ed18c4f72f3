// 12,000 packed device functions all grow, in an object without a kernel.

// RUN: %gfx1250 %s -o %t.co
// RUN: gfxpatch rewrite %t.co -o %t.new
// RUN: gfxpatch verify %t.co %t.new
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: %llvm-objdump -d %t.new | %FileCheck --implicit-check-not=2addr %s

// OLD-COUNT-12000:   ds_load_2addr_b32
// CHECK-COUNT-24000: ds_load_b32

#define ONE(name) \
  float name(__attribute__((address_space(3))) float *lds, int i) { return lds[i] + lds[i + 7]; }
#define TEN(f) ONE(f##0) ONE(f##1) ONE(f##2) ONE(f##3) ONE(f##4) \
  ONE(f##5) ONE(f##6) ONE(f##7) ONE(f##8) ONE(f##9)
#define HUNDRED(f) TEN(f##0) TEN(f##1) TEN(f##2) TEN(f##3) TEN(f##4) \
  TEN(f##5) TEN(f##6) TEN(f##7) TEN(f##8) TEN(f##9)
#define THOUSAND(f) HUNDRED(f##0) HUNDRED(f##1) HUNDRED(f##2) HUNDRED(f##3) HUNDRED(f##4) \
  HUNDRED(f##5) HUNDRED(f##6) HUNDRED(f##7) HUNDRED(f##8) HUNDRED(f##9)

THOUSAND(a) THOUSAND(b) THOUSAND(c) THOUSAND(d) THOUSAND(e) THOUSAND(f)
THOUSAND(g) THOUSAND(h) THOUSAND(i) THOUSAND(j) THOUSAND(k) THOUSAND(l)
