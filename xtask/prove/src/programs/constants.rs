//! Constants among the code, and the loads that read them.

use gfxpatch_testkit::assemble;

use super::addresses::Lies;
use super::writer::{Pair, Writer, note, note_pair};
use crate::target;

/// Two words each, with what a disassembler makes of them.
const DISGUISES: [(&str, [u32; 2]); 9] = [
    ("a constant that reads as a site", [0xbf85_0001, 0x3f80_0000]),
    ("a constant that reads as a site", [0xd838_0100, 0x0002_0100]),
    ("a constant that reads as padding", [0xbf80_0000; 2]),
    ("a constant that reads as padding", [0xbf9f_0000; 2]),
    ("a constant that reads as padding", [0; 2]),
    ("a constant that names high registers", [0x7e50_0280, 0x7fe0_0280]),
    ("a constant that reads as a branch or an end", [0xbfa0_0003, 0xbfb0_0000]),
    ("a constant that reads as half an instruction", [0x7e00_0000, 0xbe80_00ff]),
    ("a constant that does not decode", [u32::MAX; 2]),
];

impl Writer<'_> {
    /// The directive for two words.
    fn words(&mut self) -> String {
        let random = ("a constant of random bits", [self.random.word(), self.random.word()]);
        let (shape, [first, second]) = self.random.pick(&[&DISGUISES[..], &[random]].concat());
        self.shape(shape);
        format!(".long {first:#x}, {second:#x}\n")
    }

    /// Puts data into a section. Gives what must stand here, where nothing runs.
    pub fn place_data(&mut self, section: &str, data: &str) -> String {
        if section != ".text" {
            self.data += &format!("{section}\n{data}");
        } else if let Some(tail) = self.tails.get_mut(self.random.below(3) as usize) {
            tail.insert_str(0, data);
        } else {
            return data.into();
        }
        String::new()
    }

    /// Two words in the code. Gives their label, and what must stand here.
    pub fn labelled_words(&mut self) -> (String, String) {
        let (label, over, words) = (self.label(), self.label(), self.words());
        match self.place_data(".text", &format!("{label}: {words}")) {
            here if here.is_empty() => (label, here),
            here => (label, format!("s_branch {over}\n{here}{over}:\n")),
        }
    }

    pub fn constant(&mut self) -> String {
        match self.random.below(8) {
            0 | 1 => return self.constant_at_a_fixed_offset(),
            2 => return self.constant_after_a_call(),
            _ => {}
        }
        let (label, data) = self.labelled_words();
        let load = if self.random.one_in(4) {
            self.shape("a load from the bare PC plus a register");
            let (pair, offset, here) = (self.sgprs(), self.sgprs().low(), self.label());
            let load = format!(
                "s_get_pc_i64 {pair}\n{here}:\n{}s_mov_b32 {offset}, {label}-{here}\n{}",
                self.part(Self::simple),
                self.load_words(pair, &offset)
            );
            // The offset has no sign.
            return load + &data;
        } else {
            self.shape("a load from a built address");
            let (built, pair) = self.address(&label, Lies::InText);
            built + &self.load_through(pair)
        };
        if self.random.one_in(2) { load + &data } else { data + &load }
    }

    fn constant_at_a_fixed_offset(&mut self) -> String {
        self.shape("a load from the bare PC plus a constant");
        let (pair, over, site) = (self.sgprs(), self.label(), self.part(Self::site));
        let load = self.load_words(pair, "OFFSET");
        let words = assemble(target(), &format!("{site}{}", load.replace("OFFSET", "0"))).len();
        let load = load.replace("OFFSET", &(4 * (words + 1)).to_string());
        format!("s_get_pc_i64 {pair}\n{site}{load}s_branch {over}\n{}{over}:\n", self.words())
    }

    /// A subroutine loads the words at its return address, and returns past them.
    fn constant_after_a_call(&mut self) -> String {
        self.shape("a constant after a call");
        let (link, label) = (self.sgprs(), self.label());
        let code = format!(
            "{label}:\n{}{}s_add_nc_u64 {link}, {link}, 8\ns_set_pc_i64 {link}\n",
            self.load_through(link),
            self.block()
        );
        self.tails[0].insert_str(0, &code);
        format!("s_call_i64 {link}, {label}\n{}", self.words())
    }

    fn load_words(&mut self, address: Pair, offset: &str) -> String {
        let loaded = self.sgprs();
        format!("s_load_b64 {loaded}, {address}, {offset}\ns_wait_kmcnt 0\n{}", note_pair(loaded))
    }

    /// Adds both words at `address` to the result, or one of them.
    pub fn load_through(&mut self, address: Pair) -> String {
        self.scoped(|this| match this.random.below(4) {
            0 => {
                let value = this.sgprs().low();
                format!(
                    "{}s_lshl_b32 {value}, {value}, 2\ns_load_b32 {value}, {address}, {value}
                     s_wait_kmcnt 0\n{}",
                    this.index(&value),
                    note(&value)
                )
            }
            1 => {
                this.shape("a vector load from the code");
                let loaded = this.vgprs();
                format!(
                    "v_mov_b32 v4, 0\nglobal_load_b64 {loaded}, v4, {address}
                     s_wait_loadcnt 0\n{}",
                    note_pair(loaded)
                )
            }
            _ => this.load_words(address, "0"),
        })
    }
}
