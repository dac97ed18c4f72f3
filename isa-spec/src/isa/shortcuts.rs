//! Lets the decoder take the usual instructions of each root with no look at their forms.

use std::collections::HashMap;

use gfxpatch_isa::Bits;
use gfxpatch_isa::table::{
    Code, Encoding, Form, ROOT_BITS, Registers, Role, Root, SEARCH, Sources,
};

pub struct Tables<'t> {
    pub cells: &'t [u16],
    pub forms: &'t [Form],
    pub encodings: &'t [Encoding],
}

impl Tables<'_> {
    /// Gives each root the length and sources of most of its forms, and each cell its shortcut.
    pub fn shortcuts(&self, roots: &mut [Root], registers: &Registers) -> Vec<u8> {
        let (mut shortcuts, mut known) = (vec![SEARCH; self.cells.len()], HashMap::new());
        if has_usual_codes(registers) {
            for (leading, root) in (0..).zip(roots) {
                let fit = || self.fit(*root, leading << (32 - ROOT_BITS), &mut shortcuts);
                *root = *known.entry(*root).or_insert_with(fit);
            }
        }
        shortcuts
    }

    fn fit(&self, root: Root, leading: u32, shortcuts: &mut [u8]) -> Root {
        let window = Bits::at(root.shift, root.mask.count_ones() as u8);
        let firsts = self.selected(root.start, window, Some(leading));
        let Some(usual) = most_usual(&firsts) else { return root };
        let (mut sources, is_dual) = (usual.sources.to_vec(), usual.role != Role::Whole);
        let mut halves = vec![(usual, firsts)];
        if let Role::First { opcode, start } = usual.role {
            let seconds = self.selected(start, opcode, None);
            let Some(usual) = most_usual(&seconds) else { return root };
            sources.extend(usual.sources);
            halves.push((usual, seconds));
        }
        let Some(sources) = Sources::of(&sources) else { return root };
        for (usual, members) in halves {
            for (cell, encoding) in members.into_iter().filter(|(_, it)| covers(usual, it)) {
                let unused = usual.sources.iter().filter(|field| !encoding.sources.contains(field));
                let lowest = unused.map(|field| field.offset()).min().unwrap_or(SEARCH - 1);
                shortcuts[cell] = if encoding.literal_dwords == 0 { 0 } else { lowest };
            }
        }
        Root { dwords: usual.dwords, is_dual, sources, ..root }
    }

    /// The cells from `start` whose first form has no literal of its own, and is selected by the
    /// `leading` bits and the `window` alone. A second half needs no more than its cell.
    fn selected(&self, start: u16, window: Bits, leading: Option<u32>) -> Vec<(usize, &Encoding)> {
        let seen = u32::MAX << (32 - ROOT_BITS) | window.max() << window.shift;
        let cells = (0..=window.max()).filter_map(|number| {
            let cell = usize::from(start) + number as usize;
            let form = self.forms.get(usize::from(self.cells[cell]))?;
            let encoding = &self.encodings[usize::from(form.encoding)];
            let [first, rest @ ..] = encoding.mask;
            // Cells that share a form share a chain, so the first form may be another cell's.
            let is_selected = leading.is_none_or(|leading| {
                (leading | number << window.shift) & first == form.head
                    && first & !seen == 0
                    && rest == [0; 3]
            });
            (is_selected && encoding.fixed_literal_dwords == 0).then_some((cell, encoding))
        });
        cells.collect()
    }
}

fn most_usual<'e>(members: &[(usize, &'e Encoding)]) -> Option<&'e Encoding> {
    let covered = |usual: &&Encoding| members.iter().filter(|(_, it)| covers(usual, it)).count();
    members.iter().map(|&(_, encoding)| encoding).max_by_key(covered)
}

fn covers(usual: &Encoding, other: &Encoding) -> bool {
    (usual.dwords, usual.role) == (other.dwords, other.role)
        && other.sources.iter().all(|source| usual.sources.contains(source))
}

/// Whether the codes that lengthen an instruction are where [`Sources`] looks for them.
fn has_usual_codes(registers: &Registers) -> bool {
    let field = Sources::of(&[Bits::at(0, 8)]).unwrap_or_default();
    (0..).zip(registers.codes).all(|(code, meaning)| {
        let kinds = field.kinds(code);
        kinds.unusual != 0
            || match meaning {
                Code::Literal => kinds.literal != 0,
                Code::Literal64 | Code::Extension => false,
                _ => kinds.literal == 0,
            }
    })
}
