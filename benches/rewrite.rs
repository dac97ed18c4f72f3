//! The library's rewrite in memory, beside a plain copy and LLVM's decode pass over the same bytes.

use std::hint::black_box;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};
use gfxpatch::Rewriter;
use xtask_support::baseline::Baseline;
use xtask_support::corpus::{JAX_PJRT, MAIN_TARGET};

fn main() -> Result<()> {
    let (jax, llvm) = (JAX_PJRT.objects()?, Baseline::build()?);
    let mut criterion = Criterion::default().configure_from_args();
    compare(&mut criterion, "example", &[xtask_support::example()], &llvm)?;
    compare(&mut criterion, "jax", &jax, &llvm)?;
    criterion.final_summary();
    Ok(())
}

fn compare(
    criterion: &mut Criterion,
    name: &str,
    paths: &[PathBuf],
    llvm: &Baseline,
) -> Result<()> {
    let objects = paths.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    let mut group = criterion.benchmark_group(name);
    group
        .throughput(Throughput::BytesDecimal(objects.iter().map(|bytes| bytes.len() as u64).sum()));
    group.sampling_mode(SamplingMode::Flat).sample_size(20);
    let (rewriter, mut output) = (Rewriter::new(), Vec::new());
    group.bench_function("rewrite", |bencher| {
        bencher.iter(|| {
            for object in &objects {
                black_box(rewriter.rewrite_into(object, &mut output).expect("it is not refused"));
            }
        });
    });
    group.bench_function("copy", |bencher| {
        bencher.iter(|| {
            for object in &objects {
                object.clone_into(&mut output);
                black_box(&output);
            }
        });
    });
    // Each pass is a process, whose start is not counted but must be waited for.
    group.sample_size(10).warm_up_time(Duration::from_millis(1));
    group.measurement_time(Duration::from_millis(10));
    group.bench_function("llvm-decode", |bencher| {
        bencher.iter_custom(|passes| {
            (0..passes)
                .map(|_| llvm.decode(MAIN_TARGET, paths).expect("LLVM reads the objects"))
                .sum()
        });
    });
    group.finish();
    Ok(())
}
