//! The findings of many objects, grouped by kind, as text or JSON.

use std::collections::BTreeMap;
use std::fmt::Write;

use gfxpatch::check::{self, Checked, Cure, Finding, Located, UNCHECKED};
use gfxpatch_cli::names::demangle;
use gfxpatch_cli::terminal::printable;
use gfxpatch_cli::walk::Object;
use serde_json::{Value, json};

/// How many findings of a kind are shown unless all are asked for.
pub const FIRST_FEW: usize = 5;
/// A longer C++ name is cut in the text.
const LONGEST_NAME: usize = 160;

#[derive(Default)]
pub struct Report {
    objects: usize,
    pub instructions: usize,
    groups: BTreeMap<&'static str, Group>,
    /// Each checked GPU, with its known hazards that are not checked.
    pub targets: BTreeMap<&'static str, &'static [&'static str]>,
    /// How many objects there are for each GPU that has no checks.
    uncovered: BTreeMap<String, usize>,
    pub errors: Vec<String>,
}

#[derive(Default)]
struct Group {
    count: usize,
    is_allowed: bool,
    shown: Vec<Shown>,
}

struct Shown {
    path: String,
    target: &'static str,
    finding: Finding,
    /// The source lines of its two instructions.
    lines: [Option<String>; 2],
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn instruction(at: &Located) -> String {
    at.instruction.map_or("(no known instruction)".into(), |found| found.to_string())
}

fn cure(cure: &Cure) -> String {
    let list = |all: &[gfxpatch::isa::Instruction]| {
        let runs = all.chunk_by(|a, b| a == b).map(|run| match run.len() {
            1 => format!("`{}`", run[0]),
            times => format!("{times} x `{}`", run[0]),
        });
        runs.collect::<Vec<_>>().join(", ")
    };
    match cure {
        Cure::Insert(all) => format!("insert {} before it", list(all)),
        Cure::Replace(all) if all.is_empty() => "remove it".into(),
        Cure::Replace(all) => format!("replace it with {}", list(all)),
        Cure::Manual(text) => text.clone(),
    }
}

/// A finding on one line.
pub fn describe(finding: &Finding) -> String {
    let Finding { kind, function, at, .. } = finding;
    format!(
        "{kind} at {:#x} in {function}: `{}`: {}",
        at.address,
        instruction(at),
        cure(&finding.cure)
    )
}

impl Report {
    /// Keeps at most `shown` findings of each kind that is not `allowed`, and counts the rest.
    pub fn of(object: &Object, checked: Option<Checked>, allowed: &[&str], shown: usize) -> Self {
        let mut report = Self::default();
        let Some(checked) = checked else {
            report.uncovered.insert(object.processor.clone(), 1);
            return report;
        };
        let target = checked.target.name();
        (report.objects, report.instructions) = (1, checked.instructions);
        report.targets.insert(target, checked.not_covered);
        for finding in checked.findings {
            let group = report.groups.entry(finding.kind).or_default();
            (group.count, group.is_allowed) = (group.count + 1, allowed.contains(&finding.kind));
            if !group.is_allowed && group.shown.len() < shown {
                group.shown.push(Shown {
                    path: object.path.clone(),
                    target,
                    finding,
                    lines: [None, None],
                });
            }
        }
        let places =
            |one: &Shown| [Some(one.finding.at), one.finding.other].map(|at| Some(at?.address));
        let mut all: Vec<_> =
            report.groups.values_mut().flat_map(|group| &mut group.shown).collect();
        if !all.is_empty() {
            let lines = check::source_lines(
                object.bytes(),
                all.iter().flat_map(|one| places(one)).flatten(),
            );
            all.iter_mut()
                .for_each(|one| one.lines = places(one).map(|at| lines.get(&at?).cloned()));
        }
        report
    }

    pub fn append(&mut self, later: Self, shown: usize) {
        self.objects += later.objects;
        self.instructions += later.instructions;
        self.targets.extend(later.targets);
        later
            .uncovered
            .into_iter()
            .for_each(|(name, n)| *self.uncovered.entry(name).or_default() += n);
        for (kind, later) in later.groups {
            let group = self.groups.entry(kind).or_default();
            (group.count, group.is_allowed) = (group.count + later.count, later.is_allowed);
            group.shown.extend(later.shown.into_iter().take(shown - group.shown.len()));
        }
    }

    pub fn fails(&self, allowed: &[&str]) -> bool {
        self.groups.values().any(|group| !group.is_allowed)
            || !self.uncovered.is_empty() && !allowed.contains(&UNCHECKED)
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (kind, group) in &self.groups {
            let Some(first) = group.shown.first() else { continue };
            _ = writeln!(
                text,
                "{kind}: {} ({})\n",
                first.finding.reason,
                count(group.count, "finding")
            );
            group.shown.iter().for_each(|one| one.write(&mut text));
            if group.count > group.shown.len() {
                _ = writeln!(
                    text,
                    "  and {} more, which --all shows\n",
                    group.count - group.shown.len()
                );
            }
        }
        text
    }

    pub fn json(&self) -> anyhow::Result<String> {
        let kinds = self.groups.iter().map(|(kind, group)| {
            let findings: Vec<_> = group.shown.iter().map(Shown::json).collect();
            json!({"kind": kind, "count": group.count, "allowed": group.is_allowed, "findings": findings})
        });
        let all = json!({
            "objects": self.objects,
            "instructions": self.instructions,
            "kinds": kinds.collect::<Vec<_>>(),
            "unchecked_targets": self.uncovered,
            "unchecked_hazards": self.targets,
            "errors": self.errors,
        });
        Ok(crate::inspect::json::text(&all)? + "\n")
    }

    pub fn summary(&self) -> Vec<String> {
        let tally = |is_allowed| {
            let groups = self.groups.iter().filter(|(_, group)| group.is_allowed == is_allowed);
            groups
                .map(|(kind, group)| format!("{} {kind}", group.count))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let (found, allowed) = (tally(false), tally(true));
        let (instructions, objects) =
            (count(self.instructions, "instruction"), count(self.objects, "object"));
        let mut lines = vec![match (self.objects, found.is_empty()) {
            (0, _) => "checked nothing".to_owned(),
            (_, true) => format!("checked {instructions} in {objects}: no findings"),
            (_, false) => format!("checked {instructions} in {objects}: {found}"),
        }];
        lines.extend((!allowed.is_empty()).then(|| format!("allowed: {allowed}")));
        for (name, &objects) in &self.uncovered {
            lines.push(format!(
                "unchecked: {} for {name}, which has no checks",
                count(objects, "object")
            ));
        }
        for (name, hazards) in self.targets.iter().filter(|target| !target.1.is_empty()) {
            lines.push(format!("not checked on {name}: {}", hazards.join("; ")));
        }
        lines
    }
}

impl Shown {
    fn write(&self, text: &mut String) {
        let Self { path, finding, lines, .. } = self;
        let mut name = demangle(&finding.function).unwrap_or_else(|| finding.function.to_string());
        if let Some((end, _)) = name.char_indices().nth(LONGEST_NAME) {
            name.replace_range(end.., "...");
        }
        _ = writeln!(text, "  {}", printable(format_args!("{path}: {name}")));
        let mut places = [(Some(finding.at), &lines[0], '>'), (finding.other, &lines[1], ' ')];
        places.sort_by_key(|place| place.0.map(|at| at.address));
        for (at, line, pointer) in places.into_iter().filter_map(|it| Some((it.0?, it.1, it.2))) {
            let line =
                line.as_ref().map_or(String::new(), |line| format!("  ; {}", printable(line)));
            _ = writeln!(text, "  {pointer} {:#8x}  {}{line}", at.address, instruction(&at));
        }
        let register = finding.register.as_ref().map_or(String::new(), |name| format!("{name}: "));
        let across =
            if finding.is_across_call { "it may be pending from a caller or callee; " } else { "" };
        _ = writeln!(text, "    {register}{across}{}\n", printable(cure(&finding.cure)));
    }

    fn json(&self) -> Value {
        let Self { path, target, finding, lines } = self;
        let place = |at: Located, line| json!({"address": at.address, "instruction": instruction(&at), "source": line});
        json!({
            "path": path,
            "target": target,
            "function": &*finding.function,
            "reason": finding.reason,
            "at": place(finding.at, &lines[0]),
            "other": finding.other.map(|other| place(other, &lines[1])),
            "across_call": finding.is_across_call,
            "register": finding.register,
            "cure": cure(&finding.cure),
        })
    }
}
