//! The text of `diff` and of `rewrite --show`.

use std::fmt::{Display, Write};
use std::io::IsTerminal;

use clap::ColorChoice;
use clap::builder::styling::{AnsiColor, Style};
use gfxpatch::isa::Instruction;
use gfxpatch::{Change, Patch};
use gfxpatch_cli::terminal::printable;

const HEADING: Style = Style::new().bold();
const PLACE: Style = AnsiColor::Cyan.on_default();
const REMOVED: Style = AnsiColor::Red.on_default();
const ADDED: Style = AnsiColor::Green.on_default();

/// Changes under their functions, as text for stdout.
pub struct Listing {
    text: String,
    has_colour: bool,
}

impl Listing {
    pub fn new(colour: ColorChoice) -> Self {
        let is_wanted = || std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let has_colour = match colour {
            ColorChoice::Auto => std::io::stdout().is_terminal() && is_wanted(),
            other => other == ColorChoice::Always,
        };
        Self { text: String::new(), has_colour }
    }

    pub fn of_patches(mut self, file: impl Display, patches: &[Patch]) -> String {
        for patches in patches.chunk_by(|a, b| a.function == b.function) {
            self.heading(&file, &patches[0].function);
            for Patch { address, rule, before, after, .. } in patches {
                self.hunk(format_args!("{address:#x}  {rule}"), *before, after);
            }
        }
        self.text
    }

    pub fn of_changes(mut self, file: impl Display, changes: &[Change]) -> String {
        for changes in changes.chunk_by(|a, b| a.function == b.function) {
            self.heading(&file, &changes[0].function);
            for Change { old_address, new_address, rules, note, before, after, .. } in changes {
                let rules = if rules.is_empty() { "placement".into() } else { rules.join(", ") };
                let note = note.as_ref().map_or(String::new(), |note| format!(": {note}"));
                let place = format_args!("{old_address:#x} -> {new_address:#x}  {rules}{note}");
                self.hunk(place, *before, after);
            }
        }
        self.text
    }

    fn heading(&mut self, file: impl Display, function: &str) {
        self.line(HEADING, printable(format_args!("{file}: {function}")));
    }

    /// An instruction that its replacement keeps is shown as context.
    fn hunk(&mut self, place: impl Display, before: Option<Instruction>, after: &[Instruction]) {
        self.line(PLACE, format_args!("  {place}"));
        if let Some(before) = before.filter(|before| !after.contains(before)) {
            self.line(REMOVED, format_args!("    - {before}"));
        }
        for instruction in after {
            let (style, sign) =
                if Some(*instruction) == before { (Style::new(), ' ') } else { (ADDED, '+') };
            self.line(style, format_args!("    {sign} {instruction}"));
        }
    }

    fn line(&mut self, style: Style, text: impl Display) {
        let style = if self.has_colour { style } else { Style::new() };
        let _ = writeln!(self.text, "{style}{text}{style:#}");
    }
}
