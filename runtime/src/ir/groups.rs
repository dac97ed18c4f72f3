//! Runs of functions that must be analysed and moved together.

use std::ops::Range;

use super::{Ending, Kind, Program};

/// Neighbouring functions that are joined by short branches, by one symbol's size, or by execution
/// running from one into the next. Most hold a single function.
#[derive(Default)]
pub struct FunctionGroup {
    pub functions: Range<usize>,
    pub text: usize,
    pub start: u64,
    /// The end of the last instruction.
    pub end: u64,
    /// The end of the padding after it.
    pub limit: u64,
    /// The most SGPRs that hold arguments when one of its kernels starts.
    pub user_scalars: u16,
    /// Why its instructions must keep their addresses.
    pub pinned: Option<&'static str>,
    /// Whether one of its functions is opaque.
    pub is_opaque: bool,
    /// Whether kernels of both wave sizes reach it.
    pub has_both_wave_sizes: bool,
    /// Whether a kernel of the object may run it.
    pub is_run_by_kernel: bool,
    /// Whether code outside the object may: an exported function that no kernel calls leads to it, or
    /// the object has no kernel.
    pub has_outside_callers: bool,
    /// Whether such code can get at it all the same, through a symbol or a pointer.
    pub keeps_convention: bool,
}

impl FunctionGroup {
    pub fn range(&self) -> Range<u64> {
        self.start..self.limit
    }
}

impl Program<'_> {
    pub(super) fn form_groups(&mut self, joined: &[(usize, usize)]) {
        let functions = &mut self.functions;
        let mut reaches: Vec<usize> = (0..functions.len()).collect();
        for &(first, last) in joined {
            reaches[first] = reaches[first].max(last);
        }
        self.groups.clear();
        let (mut first, mut reach, mut declared_end) = (0, 0, 0);
        for index in 0..functions.len() {
            functions[index].group = self.groups.len();
            let function = &functions[index];
            reach = reach.max(reaches[index]);
            if function.kind != Kind::Data {
                declared_end = declared_end.max(function.declared_end);
            }
            let goes_on = function.ending == Ending::RunsOn || declared_end > function.limit;
            let next = functions.get(index + 1).filter(|next| next.text == function.text);
            if next.is_none() || reach == index && !goes_on {
                let members = &functions[first..=index];
                self.groups.push(FunctionGroup {
                    functions: first..index + 1,
                    text: function.text,
                    start: functions[first].start,
                    end: function.end,
                    limit: function.limit,
                    user_scalars: members.iter().map(|it| it.user_scalars).max().unwrap_or(0),
                    is_opaque: members.iter().any(|member| member.is_opaque),
                    pinned: members.iter().find_map(|member| member.pinned),
                    ..FunctionGroup::default()
                });
                first = index + 1;
            }
        }
    }
}
