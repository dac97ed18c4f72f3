//! The examples in the spec.

use gfxpatch::{Example, Rewriter, Rule, Target};
use gfxpatch_testkit::{Builder, Line, assemble, disassemble};

use crate::support::{listing, try_patch};

fn check(target: &'static Target, rule: &Rule, example: &Example) -> Result<(), String> {
    let body = |text| format!("{text}\n s_endpgm");
    let input = Builder::new(target).kernel("k", body(example.before)).build();
    let rewriter = Rewriter::new().rules([rule.name]).unwrap();
    match (try_patch(&rewriter, &input), example.after) {
        (Ok(patched), Ok(after)) => {
            let (found, expected) = (patched.after.body("k"), assemble(target, &body(after)));
            if found.iter().flat_map(Line::words).eq(&expected) {
                return Ok(());
            }
            let expected = listing(&disassemble(target, 0, &expected));
            Err(format!("became {:#?}, not {expected:#?}", listing(&found)))
        }
        (Err(refusals), Err(reason))
            if refusals.iter().all(|one| one.rule == rule.name && one.reason.contains(reason)) =>
        {
            Ok(())
        }
        (Err(refusals), _) => Err(format!("was refused: {refusals:#x?}")),
        (Ok(_), Err(reason)) => Err(format!("was not refused with {reason:?}")),
    }
}

#[test]
fn every_example_of_every_rule_holds() {
    let (mut ran, mut failures) = (0, Vec::new());
    for target in Target::all() {
        for rule in target.rules() {
            assert!(!rule.examples.is_empty(), "{rule:?} has no example");
            for example in rule.examples {
                ran += 1;
                if let Err(failure) = check(target, rule, example) {
                    failures.push(format!("{target:?}, {rule:?}:\n{}\n{failure}", example.before));
                }
            }
        }
    }
    assert!(ran > 0);
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
