//! `--no-spills`.

use gfxpatch_testkit::{Builder, kernel};

use crate::{Sandbox, assert_says};

/// A kernel that keeps `count` VGPRs live across a site that needs two more.
fn crowded(count: u16) -> Vec<u8> {
    let each = |line: &dyn Fn(u16) -> String| String::from_iter((0..count).map(line));
    let set = each(&|number| format!("v_mov_b32 v{number}, 1\n"));
    let store = each(&|number| format!("global_store_b32 v0, v{number}, s[0:1]\n"));
    let text = format!("{set}v_mad_u64_u32 v[2:3], null, v3, v4, 0\n{store}s_endpgm");
    Builder::named("gfx1100").with(kernel("k", text)).build().bytes
}

#[test]
fn only_a_site_that_needs_private_memory_is_refused() {
    let sandbox = Sandbox::with(&[("full", &crowded(256)), ("roomy", &crowded(32))]);
    let run = |arguments: &str| sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), arguments);
    sandbox.rewrite("full -o spilled --rules mad-overlap", 0);
    assert_says(&run("inspect spilled --json").stdout, r#""scratch_bytes":8"#);
    let messages = sandbox.rewrite("full -o no --rules mad-overlap --no-spills", 1).stderr;
    assert_says(&messages, "spill to private memory");

    assert_says(
        &sandbox.rewrite("roomy -o new --rules mad-overlap --no-spills", 0).stderr,
        "1 mad",
    );
    assert_says(&run("inspect new --json").stdout, r#""scratch_bytes":0"#);
    assert_eq!(run("verify roomy new --rules mad-overlap").status, 0);
}
