//! Text blocks of the rule language: their lines, and tables that stand for a family of opcodes.

use crate::Diagnostics;

/// The lines of a block, without comments, indentation and blank lines.
pub fn lines(block: &'static str) -> impl Iterator<Item = &'static str> {
    let uncommented = block.lines().map(|line| line.split(';').next().unwrap_or(line).trim());
    uncommented.filter(|line| !line.is_empty())
}

/// Each column's name, and its cell.
pub type Row = Vec<(&'static str, &'static str)>;

/// The rows under a line of column names. Without a table there is one empty row.
pub fn rows(table: Option<&'static str>, diagnostics: &mut Diagnostics) -> Vec<Row> {
    let Some(table) = table else { return vec![Row::new()] };
    let mut lines = lines(table);
    let columns: Vec<_> = lines.next().unwrap_or_default().split_whitespace().collect();
    diagnostics.require_unique("column", columns.iter().copied());
    let mut rows = Vec::new();
    for line in lines {
        let cells: Vec<_> = line.split_whitespace().collect();
        if cells.len() == columns.len() {
            rows.push(columns.iter().copied().zip(cells).collect());
        } else {
            let (found, expected) = (cells.len(), columns.len());
            diagnostics.error(
                line,
                format!("this row has {found} cells, but there are {expected} columns"),
            );
        }
    }
    if rows.is_empty() {
        diagnostics.error(table, "this table has no row").help("its first line names the columns");
    }
    rows
}
