//! `rewrite --report`.

use serde_json::{Value, json};

use super::*;

fn report(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&sandbox.read("report.json")).unwrap()
}

/// A kernel whose patch needs one vector register more than it has.
fn growing() -> Vec<u8> {
    let uses: String = (0..16).map(|number| format!("v_not_b32 v0, v{number}\n")).collect();
    let text = format!("ds_store_addtid_b32 v0\n{uses}s_endpgm");
    Builder::named("gfx1250").kernel("full", text).build().bytes
}

#[test]
fn every_object_is_listed_in_order_for_any_number_of_threads() {
    let sandbox = Sandbox::with(&[
        ("in/a.co", &growing()),
        ("in/b.co", &fixed()),
        ("in/c.co", &Builder::named("gfx1200").kernel("k", "s_endpgm").build().bytes),
        ("in/d.co", &refused()),
        ("in/e.co", &EXAMPLE[..100]),
        ("in/notes.txt", b"text"),
    ]);
    sandbox.rewrite("in -o out -j 4 --report report.json", 2);
    sandbox.rewrite("in --dry-run -j 1 --report again.json", 2);
    assert_eq!(sandbox.read("report.json"), sandbox.read("again.json"));
    let report = report(&sandbox);
    assert_eq!((&report["format_version"], &report["exit_status"]), (&json!(1), &json!(2)));
    let objects = report["objects"].as_array().unwrap();
    let statuses = Vec::from_iter(objects.iter().map(|object| &object["status"]));
    assert_eq!(statuses, ["rewritten", "unchanged", "passed", "refused", "failed"]);

    let grown = &objects[0];
    assert_eq!((&grown["path"], &grown["sites"]), (&json!("in/a.co"), &json!({"addtid": 1})));
    assert_eq!([&grown["instructions_added"], &grown["bytes_added"]], [3, 24]);
    assert_eq!(grown["growth"][0]["kernel"], "full");
    assert_eq!(grown["growth"][0]["vector_registers"], json!({"before": 16, "after": 32}));
    let refusals = objects[3]["refusals"].as_array().unwrap();
    assert_eq!(refusals.len(), 2);
    assert_eq!([&refusals[0]["function"], &refusals[0]["rule"]], ["stuck", "ds2"]);
    assert_says(objects[4]["error"].as_str().unwrap(), "truncated");
}

#[test]
fn a_run_that_cannot_start_says_why() {
    let sandbox = Sandbox::with(&[("a.co", EXAMPLE), ("report.json", b"stale")]);
    sandbox.rewrite("a.co --dry-run --rules nonsense --report report.json", 2);
    assert_says(report(&sandbox)["error"].as_str().unwrap(), "unknown rule");
    assert_eq!(sandbox.names("."), ["a.co", "report.json"]);
}

#[test]
fn the_report_replaces_no_code() {
    let sandbox = Sandbox::with(&[("in/a.co", EXAMPLE)]);
    for arguments in ["in/a.co --dry-run", "in --dry-run"] {
        let outcome = sandbox.rewrite(&format!("{arguments} --report ./in/a.co"), 2);
        assert_says(&outcome.stderr, "the report would replace");
        assert_eq!(sandbox.read("in/a.co"), EXAMPLE);
    }
    sandbox.rewrite("in/a.co -o out.co --report out.co", 2);
    assert_says(&sandbox.rewrite("in --dry-run --report no/such.json", 2).stderr, "cannot write");
}
