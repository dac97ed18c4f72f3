//! Aligned columns of text.

use gfxpatch_cli::terminal::printable;

pub struct Table<const N: usize> {
    is_right: [bool; N],
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    /// A column whose title starts with `>` is aligned to the right.
    pub fn new(titles: [&str; N]) -> Self {
        let head = titles.map(|title| title.trim_start_matches('>').to_owned());
        Self { is_right: titles.map(|title| title.starts_with('>')), rows: vec![head] }
    }

    pub fn row(&mut self, cells: [String; N]) {
        self.rows.push(cells.map(printable));
    }

    /// Nothing, if there is no row. The last column is not padded, so it suits long text.
    pub fn render(&self, indent: &str) -> String {
        let widths: [usize; N] = std::array::from_fn(|column| {
            let widths = self.rows.iter().map(|row| row[column].chars().count());
            if column + 1 == N { 0 } else { widths.max().unwrap_or(0) }
        });
        let mut text = String::new();
        for row in self.rows.iter().filter(|_| self.rows.len() > 1) {
            text += indent;
            for ((cell, width), is_right) in row.iter().zip(widths).zip(self.is_right) {
                let padding = &" ".repeat(width.saturating_sub(cell.chars().count()))[..];
                text.extend(if is_right { [padding, cell, "  "] } else { [cell, padding, "  "] });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}
