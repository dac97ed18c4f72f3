//! `gfxpatch targets` and `gfxpatch rules`: what the spec holds.

use anyhow::{Context, Result};
use gfxpatch::{Rule, RuleSet, Target};
use gfxpatch_cli::terminal;

use crate::Status;
use crate::table::Table;

/// The target of a name that the user gave.
pub fn target(name: &str) -> Result<&'static Target> {
    Target::named(name).with_context(|| {
        format!("unknown target `{name}`; the known ones are {}", names(Target::all()))
    })
}

fn names(targets: impl Iterator<Item = &'static Target>) -> String {
    targets.map(Target::name).collect::<Vec<_>>().join(", ")
}

pub fn targets() -> Result<Status> {
    let mut table = Table::new(["target", "family", "machine", "waves", ">opcodes", "rule sets"]);
    let mut targets: Vec<_> = Target::all().collect();
    // Of two families, the one with fewer digits is the older.
    targets.sort_by_key(|target| target.family().len());
    for target in targets {
        let waves: Vec<_> = target.isa().waves.iter().map(|it| it.lanes().to_string()).collect();
        let sets: Vec<_> = target.rule_sets().iter().map(|set| title(set)).collect();
        table.row([
            target.name().into(),
            target.family().into(),
            format!("{:#04x}", target.machine()),
            waves.join(", "),
            target.isa().mnemonics().count().to_string(),
            sets.join(", "),
        ]);
    }
    terminal::result(&table.render(""))?;
    Ok(Status::Done)
}

#[derive(clap::Args)]
pub struct RuleOptions {
    /// A rule, to see its examples, or a rule set
    name: Option<String>,
    /// Take only what applies to this GPU
    #[arg(long, value_name = "T")]
    target: Option<String>,
}

pub fn rules(options: &RuleOptions) -> Result<Status> {
    let targets: Vec<_> = match &options.target {
        Some(name) => vec![target(name)?],
        None => Target::all().collect(),
    };
    let is_chosen = |name| options.name.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(name));
    // Each family has its own copy of a set or a rule, so equal texts are told together.
    let mut texts: Vec<(String, String, Vec<&Target>)> = Vec::new();
    for &target in &targets {
        let sets = target.rule_sets().iter().filter(|set| is_chosen(set.name));
        let rules = target.rules().filter(|rule| options.name.is_some() && is_chosen(rule.name));
        let sets = sets.map(|set| describe_set(target, set));
        for (head, body) in sets.chain(rules.map(|rule| describe_rule(target, rule))) {
            match texts.iter_mut().find(|known| (&known.0, &known.1) == (&head, &body)) {
                Some(known) => known.2.push(target),
                None => texts.push((head, body, vec![target])),
            }
        }
    }
    if texts.is_empty() {
        let what = options.name.as_ref().map_or("rule".into(), |name| format!("rule `{name}`"));
        // This fails, with the known names, if no target at all has the name.
        gfxpatch::Rewriter::new().rules(&options.name)?;
        terminal::message(format_args!("no {what} applies to {}", names(targets.into_iter())));
    }
    let blocks = texts.into_iter().map(|(head, body, targets)| {
        format!("{head}\n  targets: {}\n{body}", names(targets.into_iter()))
    });
    terminal::result(&blocks.collect::<Vec<_>>().join("\n"))?;
    Ok(Status::Done)
}

fn title(set: &RuleSet) -> String {
    format!("{}{}", set.name, if set.is_default { " (default)" } else { "" })
}

fn describe_set(target: &Target, set: &RuleSet) -> (String, String) {
    let mut table = Table::new(["rule", "reason"]);
    for rule in target.rules().filter(|rule| set.rules.contains(&rule.name)) {
        table.row([rule.name.into(), rule.reason.into()]);
    }
    (format!("set {}: {}", title(set), set.summary), table.render("  "))
}

fn describe_rule(target: &Target, rule: &Rule) -> (String, String) {
    let sets = target.rule_sets().iter().filter(|set| set.rules.contains(&rule.name));
    let mut body = format!("  sets: {}\n", sets.map(|set| set.name).collect::<Vec<_>>().join(", "));
    let code = |text: &str| text.lines().map(|line| format!("    {line}\n")).collect::<String>();
    for example in rule.examples {
        let outcome = match example.after {
            Ok(after) if after == example.before => "  stays as it is\n".into(),
            Ok(after) => format!("  becomes\n{}", code(after)),
            Err(reason) => format!("  is refused: \"{reason}\"\n"),
        };
        body += &format!("\n{}{outcome}", code(example.before));
    }
    (format!("rule {}: {}", rule.name, rule.reason), body)
}
