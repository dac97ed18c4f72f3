//! One object on several threads, and the output that is made as it is written.

use std::io::{self, Write};

use gfxpatch::{Budget, Error, Rewriter};
use gfxpatch_testkit::{SHAPES, call, function, kernel};

use crate::support::*;

/// More words than the least that is shared between threads.
const SHARE: usize = 140_000;

fn threads(count: usize) -> Budget {
    Budget::new(count.try_into().ok(), 1 << 30)
}

#[track_caller]
fn assert_same_on_any_threads(input: &[u8]) -> Result<(), Error> {
    let rewriter = Rewriter::new().record_addresses(true);
    let run = |count| {
        let mut output = Vec::new();
        let report = rewriter.rewrite_with(input, &threads(count), |report, new| {
            new.write_to(&mut output).unwrap();
            report
        })?;
        Ok((format!("{report:?}"), output))
    };
    let alone = run(1);
    assert!(run(2) == alone && run(5) == alone);
    alone.map(drop)
}

#[test]
fn the_thread_count_shows_in_no_shape() {
    for (name, size) in [("tiny-kernels", 5000), ("tiny-functions", 25_000), ("library", 8 << 20)] {
        let shape = SHAPES.iter().find(|shape| shape.name == name).unwrap();
        assert_same_on_any_threads(&(shape.build)(size).build()).unwrap();
    }
}

#[test]
fn a_share_may_span_sections() {
    let text = format!("{}\n {}\n {}\n s_endpgm", sites(50), call("f"), work(SHARE / 3));
    let builder = gfx1250().function("f", format!("{SITE}\n {RETURN}"));
    let builder = (0..12).fold(builder, |builder, number| {
        let builder = builder.kernel(&format!("k{number}"), &*text);
        if number % 2 == 0 { builder.text_section(&format!(".text.{number}")) } else { builder }
    });
    assert_same_on_any_threads(&builder.kernel("last", "s_endpgm").build()).unwrap();
}

#[test]
fn a_bank_switch_is_lost_across_the_edge_of_a_share() {
    let runs_on = kernel("k", format!("{}\n {SET_MODE}", work(SHARE))).vgprs(1024).lanes(32);
    let next = function("next", format!("s_set_vgpr_msb 0x10\n {SITE}\n s_endpgm"));
    assert_same_on_any_threads(&gfx1250().with(runs_on).with(next).build()).unwrap_err();
}

#[test]
fn refusals_are_the_same_too() {
    let far = work(SHARE / 2);
    let pinned =
        format!("s_get_pc_i64 s[20:21]\n {}\n {far}\n {SITE}\n {far}\n s_endpgm", note("s20"));
    let hopeless = format!("{far}\n {HOPELESS}\n {far}\n s_endpgm");
    let kernels = [&pinned, &hopeless, &hopeless].into_iter().enumerate();
    let input = gfx1250().with_all(kernels.map(|(at, text)| kernel(format!("k{at}"), &**text)));
    let Err(Error::Refused(refusals)) = assert_same_on_any_threads(&input.build()) else {
        panic!("it should be refused")
    };
    assert_eq!((refusals.len(), refusals[0].rule), (3, "ds2"));
}

/// Takes so many bytes.
struct Disk(usize);

impl Write for Disk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_write_that_fails_anywhere_is_reported() {
    let input = one_kernel(format!("{SITE}\n {}\n s_endpgm", work(16 * SHARE)));
    for count in [1, 3] {
        let written = Rewriter::new().rewrite_with(&input, &threads(count), |_, output| {
            let rooms = [0, output.size() / 2, output.size() - 1, output.size()];
            rooms.map(|room| output.write_to(Disk(room)).err().map(|error| error.kind()))
        });
        let full = Some(io::ErrorKind::StorageFull);
        assert_eq!(written.unwrap(), [full, full, full, None]);
    }
}

#[test]
fn an_unchanged_object_is_written_as_it_is() {
    let (input, mut file) = (one_kernel(format!("{}\n s_endpgm", work(SHARE))), Vec::new());
    let changed = Rewriter::new().rewrite_with(&input, &threads(2), |report, output| {
        output.write_to(&mut file).map(|()| report.changed)
    });
    assert!(!changed.unwrap().unwrap() && file == *input);
}

#[test]
fn no_byte_of_a_recycled_output_shows_in_the_next() {
    let input = one_kernel(format!("{SITE}\n s_endpgm"));
    let no_rules = Rewriter::new().rules([""; 0]).unwrap();
    for rewriter in [Rewriter::new(), no_rules] {
        let budget = threads(1);
        budget.recycle(vec![7; 1 << 16]);
        let output = rewriter.rewrite_container(&input, &budget).unwrap().bytes.into_vec();
        assert_eq!(output, *rewriter.rewrite(&input).unwrap().bytes);
    }
}
