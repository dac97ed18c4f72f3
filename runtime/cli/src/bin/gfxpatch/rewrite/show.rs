//! The text of `--show`.

use std::fmt::Write;

use gfxpatch::Report;
use gfxpatch_cli::terminal::printable;

/// Each patch under its function. Instructions that a replacement keeps are shown as context.
pub fn patches(path: &str, report: &Report) -> String {
    let mut text = String::new();
    for patches in report.patches.chunk_by(|a, b| a.function == b.function) {
        let heading = printable(format_args!("{path}: {}", patches[0].function));
        let _ = writeln!(text, "{heading}");
        for patch in patches {
            let _ = writeln!(text, "  {:#x}  {}", patch.address, patch.rule);
            if let Some(before) = patch.before.filter(|before| !patch.after.contains(before)) {
                let _ = writeln!(text, "    - {before}");
            }
            for instruction in &patch.after {
                let sign = if Some(*instruction) == patch.before { ' ' } else { '+' };
                let _ = writeln!(text, "    {sign} {instruction}");
            }
        }
    }
    text
}
