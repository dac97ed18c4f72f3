//! Measures some rows in turns, and prints each beside its baselines.

use std::time::Duration;

use anyhow::{Context, Result};

struct Row<'a> {
    name: &'static str,
    /// The names of earlier rows.
    baselines: &'static [&'static str],
    measure: Box<dyn Fn() -> Result<Duration> + 'a>,
    seconds: Vec<f64>,
}

#[derive(Default)]
pub struct Table<'a>(Vec<Row<'a>>);

impl<'a> Table<'a> {
    pub fn add(
        &mut self,
        name: &'static str,
        baselines: &'static [&'static str],
        measure: impl Fn() -> Result<Duration> + 'a,
    ) {
        self.0.push(Row { name, baselines, measure: Box::new(measure), seconds: Vec::new() });
    }

    pub fn print(mut self, runs: usize) -> Result<()> {
        // The rows take turns, so that a busy moment of the machine falls on all of them.
        for round in 0..runs {
            for row in &mut self.0 {
                if round % 5 == 0 || row.seconds[0] < 1.0 {
                    row.seconds.push((row.measure)().context(row.name)?.as_secs_f64());
                }
            }
        }
        self.0.iter_mut().for_each(|row| row.seconds.sort_by(f64::total_cmp));
        let median = |row: &Row| row.seconds[row.seconds.len() / 2];
        println!("| Work | Median ms | Best ms | Compared |\n|---|--:|--:|---|");
        for row in &self.0 {
            let baselines = self.0.iter().filter(|other| row.baselines.contains(&other.name));
            let ratios = baselines.map(|other| match median(other) / median(row) {
                ratio @ 1.0.. => format!("{ratio:.1} times as fast as {}", other.name),
                ratio => format!("{:.1} times as long as {}", 1.0 / ratio, other.name),
            });
            let [median, best] = [median(row), row.seconds[0]].map(|seconds| seconds * 1e3);
            let (ratios, digits) =
                (ratios.collect::<Vec<_>>().join("; "), if median < 10.0 { 3 } else { 1 });
            println!("| {} | {median:.digits$} | {best:.digits$} | {ratios} |", row.name);
        }
        Ok(())
    }
}
