//! The sequences with which gfx1250 code reaches a symbol.

/// Puts the address of `symbol` into the pair at `s<first>`, as LLVM does.
pub fn address_of(first: u32, symbol: &str) -> String {
    let pair = format!("s[{first}:{}]", first + 1);
    format!("s_get_pc_i64 {pair}\n s_add_nc_u64 {pair}, {pair}, ${{wide({symbol} - .)}}")
}

/// The same with two additions and a carry, as library code does.
pub fn address_in_halves(first: u32, symbol: &str) -> String {
    let second = first + 1;
    format!(
        "s_get_pc_i64 s[{first}:{second}]
         s_add_co_u32 s{first}, s{first}, ${{low({symbol} - .)}}
         s_add_co_ci_u32 s{second}, s{second}, ${{high({symbol} - . + 8)}}"
    )
}

/// Calls `symbol` through `s[30:31]`.
pub fn call(symbol: &str) -> String {
    format!("{}\n s_swap_pc_i64 s[30:31], s[30:31]", address_of(30, symbol))
}
