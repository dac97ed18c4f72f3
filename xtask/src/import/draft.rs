//! Writes the opcode file of one family: what differs from the rows that its folder inherits.

use std::collections::BTreeMap;
use std::fmt::Write;

use gfxpatch_isa::Flow;
use gfxpatch_spec::isa::model::Group;
use gfxpatch_spec::isa::{Family, Signature};
use gfxpatch_spec::source::Name;

use super::merge::Opcodes;

const LINE_WIDTH: usize = 100;

/// The text of the file, unless nothing differs.
pub fn file(family: &Family, opcodes: &Opcodes, processor: &str) -> Option<String> {
    let mut inherited = BTreeMap::<_, Vec<_>>::new();
    for row in &family.rows {
        inherited
            .entry(row.mnemonic.0)
            .or_default()
            .push((row.number, header(&row.signature, &row.group)));
    }
    let removed: Vec<_> =
        inherited.keys().copied().filter(|name| !opcodes.contains_key(*name)).collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (mnemonic, rows) in opcodes {
        let mut rows: Vec<_> =
            rows.iter().map(|row| (row.number, header(&row.signature, &row.group))).collect();
        let mut old = inherited.remove(mnemonic.as_str()).unwrap_or_default();
        rows.sort();
        old.sort();
        if rows != old {
            rows.into_iter().for_each(|(number, header)| {
                groups.entry(header).or_default().push((number, mnemonic.as_str()))
            });
        }
    }
    if groups.is_empty() && removed.is_empty() {
        return None;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.iter_mut().for_each(|(_, rows)| rows.sort());
    groups.sort_by_key(|(_, rows)| rows[0]);

    let name = family.name;
    let subject = match family.rows.is_empty() {
        true => format!("The {} opcodes, grouped by signature", name.to_uppercase()),
        false => {
            format!("The {} opcodes that {processor} removes, adds or changes", name.to_uppercase())
        }
    };
    let mut text = format!("// {subject}.\nOpcodes(\n    family: {name},\n");
    if !removed.is_empty() {
        let _ = writeln!(text, "    remove: [\n{}    ],", fill(&removed, "        "));
    }
    if !groups.is_empty() {
        text.push_str("    groups: [\n");
        groups.iter().for_each(|(header, rows)| text.push_str(&group(header, rows)));
        text.push_str("    ],\n");
    }
    Some(text + ")\n")
}

fn group(header: &[String], rows: &[(u32, &str)]) -> String {
    let rows: Vec<_> =
        rows.iter().map(|(number, mnemonic)| format!("{mnemonic}: {number:#04x}")).collect();
    let opcodes = match &rows[..] {
        [row] => format!("opcodes: {{ {row} }}"),
        _ => format!(
            "opcodes: {{\n{}            }}",
            rows.iter().map(|row| format!("                {row},\n")).collect::<String>()
        ),
    };
    let lines = [header, &[opcodes]].concat();
    let short = format!("        ({}),\n", lines.join(", "));
    if rows.len() == 1 && short.len() <= LINE_WIDTH {
        return short;
    }
    format!(
        "        (\n{}        ),\n",
        lines.iter().map(|line| format!("            {line},\n")).collect::<String>()
    )
}

/// The keys of a group other than its opcodes.
fn header(signature: &Signature, group: &Group) -> Vec<String> {
    let list = |key: &str, names: &[Name]| {
        (!names.is_empty()).then(|| {
            format!("{key}: [{}]", names.iter().map(|name| name.0).collect::<Vec<_>>().join(", "))
        })
    };
    let defaults: Vec<_> =
        group.defaults.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let keys = [
        (!signature.0.is_empty()).then(|| format!("operands: \"{signature}\"")),
        list("modifiers", &group.modifiers),
        list("without", &group.without),
        list("bare", &group.bare),
        list("suffixed", &group.suffixed),
        (!defaults.is_empty()).then(|| format!("defaults: {{ {} }}", defaults.join(", "))),
        (group.flow != Flow::Next).then(|| format!("flow: {:?}", group.flow)),
        list("reads", &group.reads),
        list("writes", &group.writes),
        group.memory.then(|| "memory: true".to_owned()),
        group.indexed.then(|| "indexed: true".to_owned()),
    ];
    keys.into_iter().flatten().collect()
}

/// Lists `names` on as few lines as fit.
fn fill(names: &[&str], indent: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for name in names {
        match lines.last_mut().filter(|line| line.len() + name.len() + 2 <= LINE_WIDTH) {
            Some(line) => line.extend([" ", name, ","]),
            None => lines.push(format!("{indent}{name},")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
