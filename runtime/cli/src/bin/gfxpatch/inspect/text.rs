//! `inspect` for a reader.

use gfxpatch::read::Argument;
use gfxpatch_cli::terminal::printable;

use super::facts::{Counts, FunctionFacts, KernelFacts, ObjectFacts};
use crate::table::Table;

pub fn render(object: &ObjectFacts, is_verbose: bool) -> String {
    let ObjectFacts { path, target, bytes, .. } = object;
    let mut text = printable(format_args!("{path}: {target}, {bytes} bytes"));
    text.extend(object.code_bytes.map(|size| format!(", {size} of code")));
    text += &format!(", code object version {}\n", object.version);
    let counted = sites(object.sites.as_ref().unwrap_or(&Counts::new()), &object.refused);
    text += &match &object.sites {
        _ if object.code_bytes.is_none() => {
            "  sites: unknown, since no spec describes this GPU\n".into()
        }
        Some(_) if counted.is_empty() => "  sites: none\n".into(),
        Some(_) => format!("  sites: {counted}\n"),
        None => format!("  sites: {counted}; the others are not counted\n"),
    };
    text += &kernel_table(&object.kernels);
    let mut functions = Table::new([">code", "sites", "device function"]);
    for function in &object.functions {
        functions.row([function.code_bytes.to_string(), site_cell(function), name(function)]);
    }
    text += &functions.render("  ");
    text.extend(object.kernels.iter().filter(|_| is_verbose).map(details));
    text
}

fn kernel_table(kernels: &[KernelFacts]) -> String {
    let mut table = Table::new([
        ">vgprs",
        ">sgprs",
        ">spills v/s",
        ">scratch",
        ">lds",
        ">wave",
        "occupancy",
        ">code",
        "sites",
        "kernel",
    ]);
    for kernel in kernels {
        let limit = kernel.occupancy_limit.map(|limit| format!(" ({limit})")).unwrap_or_default();
        table.row([
            cell(kernel.vgprs.or(kernel.allocated_vgprs.map(u64::from))),
            cell(kernel.sgprs),
            format!("{}/{}", cell(kernel.vgpr_spills), cell(kernel.sgpr_spills)),
            cell(kernel.scratch_bytes),
            cell(kernel.lds_bytes),
            cell(kernel.wave_size),
            cell(kernel.occupancy) + &limit,
            kernel.function.code_bytes.to_string(),
            site_cell(&kernel.function),
            name(&kernel.function),
        ]);
    }
    table.render("  ")
}

fn details(facts: &KernelFacts) -> String {
    let mut arguments = Table::new([">offset", ">size", "kind", "argument"]);
    for it in Argument::list(facts.metadata) {
        arguments.row([cell(it.offset), cell(it.size), cell(it.kind), cell(it.name)]);
    }
    let mut fields = Table::new(["descriptor", "value"]);
    if let Some(descriptor) = &facts.descriptor {
        descriptor
            .words()
            .for_each(|(name, value)| fields.row([name.into(), format!("{value:#x}")]));
        for (name, value) in descriptor.fields().filter(|(_, value)| *value != 0) {
            fields.row([name.into(), value.to_string()]);
        }
    }
    let (name, address) = (printable(&facts.function.name), facts.function.address);
    format!("\n  {name} at {address:#x}\n{}{}", arguments.render("    "), fields.render("    "))
}

fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn name(function: &FunctionFacts) -> String {
    function.demangled.as_ref().unwrap_or(&function.name).clone()
}

fn site_cell(function: &FunctionFacts) -> String {
    cell(Some(sites(&function.sites, &function.refused)).filter(|text| !text.is_empty()))
}

fn sites(fixed: &Counts, refused: &Counts) -> String {
    let fixed = fixed.iter().map(|(rule, count)| format!("{rule} {count}"));
    let refused = refused.iter().map(|(rule, count)| format!("{rule} {count} refused"));
    fixed.chain(refused).collect::<Vec<_>>().join(", ")
}
