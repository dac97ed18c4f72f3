//! The decoder on real code. Throughput counts the bytes of the functions, without their padding.

use std::hint::black_box;

use anyhow::Result;
use criterion::{Criterion, SamplingMode, Throughput};
use gfxpatch::isa::Instruction;
use gfxpatch::read::{Function, Object};
use xtask_support::corpus::JAX_PJRT;

fn main() -> Result<()> {
    let files = JAX_PJRT.objects()?.iter().map(std::fs::read).collect::<Result<Vec<_>, _>>()?;
    let objects = files.iter().map(|bytes| Object::parse(bytes)).collect::<Result<Vec<_>, _>>()?;
    let functions: Vec<_> = objects.iter().flat_map(Object::functions).collect();

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("decode");
    group.throughput(Throughput::BytesDecimal(functions.iter().map(|it| it.size).sum()));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function("instructions", |bencher| {
        bencher.iter(|| for_each(&functions, |instruction| _ = black_box(instruction)));
    });
    group.bench_function("operands", |bencher| {
        bencher.iter(|| {
            for_each(&functions, |it| it.operands().for_each(|operand| _ = black_box(operand)));
        });
    });
    let mut text = Vec::new();
    group.bench_function("text", |bencher| {
        bencher.iter(|| {
            for_each(&functions, |instruction| {
                text.clear();
                instruction.print(black_box(&mut text));
            });
        });
    });
    group.finish();
    criterion.final_summary();
    Ok(())
}

fn for_each(functions: &[&Function], mut visit: impl FnMut(&Instruction)) {
    for function in functions {
        for line in function.instructions() {
            line.instruction.iter().for_each(&mut visit);
        }
    }
}
