//! Prints the seconds that the library takes for some objects, first call included. Reading the
//! files is left out.
//!
//! Usage: `time-library RULES FILE...`

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let rules = arguments.next().context("usage: time-library RULES FILE...")?;
    let objects = arguments.map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now();
    let (rewriter, mut output) = (gfxpatch::Rewriter::new().rules(rules.split(','))?, Vec::new());
    for object in &objects {
        black_box(rewriter.rewrite_into(object, &mut output)?);
    }
    println!("{:.7}", start.elapsed().as_secs_f64());
    Ok(())
}
