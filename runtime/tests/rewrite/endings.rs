//! Functions that end with no terminator, as compilers leave them after a trap or a failed assertion.

use gfxpatch::Rewriter;
use gfxpatch_testkit::{Builder, Padding, call};

use crate::support::*;

const ABORT: &str = "s_trap 2";

/// `first` leaves a load pending on v6, which the kernel after it overwrites.
fn neighbours(before: Builder, last: &str) -> Builder {
    let first = format!("global_load_b32 v6, v0, s[0:1]\n {last}");
    before.padding(Padding::NoOps).kernel("first", first).kernel("k", "v_mov_b32 v6, 0\n s_endpgm")
}

fn callee(text: &str) -> Builder {
    gfx1250().function("f", format!("s_wait_idle\n {text}"))
}

/// Whether `k` is taken to be entered by the code before it, and so cannot get its prologue inline.
fn is_entered(input: Builder) -> bool {
    let patched = patch_with(&Rewriter::new().rules(["entry"]).unwrap(), &input.build());
    count(&patched.trace("k", 0), "s_branch") > 0
}

#[test]
fn a_function_ends_with_an_abort() {
    let input = neighbours(gfx1250(), ABORT).build();
    assert!(gfxpatch::check::check(&input).unwrap().findings.is_empty());
    patch_with(&Rewriter::new().rules(["entry", "hazards"]).unwrap(), &input);
}

#[test]
fn the_banks_at_an_abort_do_not_reach_the_next_function() {
    let input = |last: &str| {
        let first = gfxpatch_testkit::kernel("first", format!("s_set_vgpr_msb 0x55\n {last}"));
        let builder = gfx1250().padding(Padding::NoOps).with(first.vgprs(512));
        builder.kernel("k", format!("{SITE}\n s_endpgm")).build()
    };
    patch_and_run(&input(ABORT));
    assert!(refusals(&input("s_trap 3"))[0].reason.contains("banks"));
}

#[test]
fn a_function_runs_on_if_it_may_pass_its_last_instruction() {
    assert!(!is_entered(neighbours(gfx1250(), ABORT)));
    for last in ["s_trap 3", "s_cbranch_scc0 past\n s_trap 2\n past:", "s_trap 2\n v_nop"] {
        assert!(is_entered(neighbours(gfx1250(), last)), "{last}");
    }
}

#[test]
fn a_function_ends_with_a_call_that_cannot_return() {
    let may_return = format!("s_cbranch_scc0 stop\n {RETURN}\n stop: {ABORT}");
    for (text, returns) in
        [(ABORT, false), ("s_endpgm", false), (RETURN, true), (&may_return, true), ("v_nop", true)]
    {
        assert_eq!(is_entered(neighbours(callee(text), &call("f"))), returns, "{text}");
    }
    let other_callee = format!("s_cbranch_scc0 go\n {}", call("f").replace("s_swap", "go: s_swap"));
    assert!(is_entered(neighbours(callee(ABORT), &other_callee)));
}

#[test]
fn such_a_callee_may_move() {
    let wall = format!("s_wait_idle\n {}\n {RETURN}", work(REACH));
    let before = callee(&format!("{}\n {ABORT}", sites(30))).function("wall", wall);
    let rewriter = Rewriter::new().rules(["b0-to-a0", "hazards"]).unwrap();
    let patched = patch_with(&rewriter, &neighbours(before, &call("f")).build());
    assert!(patched.after.symbol("f.moved").size > 0);
    assert_eq!(patched.after.body("k").len(), 2);
}
