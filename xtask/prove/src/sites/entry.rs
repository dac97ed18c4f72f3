//! The first instructions of a kernel.

use anyhow::{Context, Result, ensure};

use crate::draft::Draft;
use crate::wave::Wave;

const PROLOGUES: [&str; 4] = [
    "global_wb\n v_nop",
    "global_prefetch_b8 v0, s[0:1] scope:SCOPE_SE\n v_nop",
    // This generation, with a null base, faults.
    ".long 0xee17407c, 0x00040000, 0\n v_nop",
    "s_mov_b64 s[64:65], 0\n v_nop\n global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE",
];

pub fn kernel_head(draft: &mut Draft) {
    let version = draft.sometimes(3, "s_version 0");
    let mode = draft.sometimes(2, "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1");
    let rest = match draft.random.below(4) {
        0 => draft.random.pick(&PROLOGUES),
        // The second round must not run a new prologue again.
        1 => "s_not_b32 ttmp3, ttmp3\n s_cbranch_scc1 k",
        _ => "",
    };
    draft.head = Some(format!("{version}\n {mode}\n {rest}"));
}

pub fn check_prologue(wave: &Wave) -> Result<()> {
    const NULL: u32 = 0x7c;
    let is_vector_memory =
        |name: &str| ["global", "scratch"].iter().any(|one| name.starts_with(one));
    let is_prologue = |name| ["global_wb", "global_prefetch_b8"].contains(&name);
    let mut accesses =
        wave.trace.iter().map(|step| step.1).filter(|one| is_vector_memory(one.mnemonic()));
    let first = accesses.next().context("the wave makes no vector memory access")?;
    ensure!(is_prologue(first.mnemonic()), "the first vector memory instruction is `{first}`");
    let has_base = first.words()[0] & 0x7f != NULL;
    ensure!(has_base || first.mnemonic() == "global_wb", "a prefetch with a null base faults");
    ensure!(!accesses.any(|one| is_prologue(one.mnemonic())), "the prologue runs twice");
    Ok(())
}
