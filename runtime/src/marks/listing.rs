//! Reads a compiler's assembly listing as far as marks need it, and puts their waits in.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use gfxpatch_isa::{Flow, OpcodeId};

use super::{AsyncMarks, Item, Kind, Mark, MarkError};
use crate::Target;
use crate::assembly::source::{self, Statement, UNCLOSED, is_in_name, without_comment};

/// Directives after which the lines are not simply the instructions.
const EXPANDING: [&str; 7] = [".macro", ".rept", ".irp", ".irpc", ".include", ".else", ".endif"];
/// Directives that put bytes among the instructions.
const DATA: [&str; 7] = [".long", ".int", ".word", ".short", ".byte", ".quad", ".inst"];
/// Blocks that hold no assembly, by their first and last lines.
const FOREIGN: [(&str, &str); 3] = [
    (".amdgpu_metadata", ".end_amdgpu_metadata"),
    (".amdgpu_pal_metadata", ".end_amdgpu_pal_metadata"),
    (".amd_kernel_code_t", ".end_amd_kernel_code_t"),
];

const NO_LABEL: &str = "this branch goes to no label of the listing";

/// One line, taken apart.
struct Line<'t> {
    /// Counted from 1.
    number: u64,
    labels: Vec<&'t str>,
    /// The mnemonic or directive, in lower case.
    head: String,
    /// All that is neither a label nor a comment.
    statement: &'t str,
    mark: Option<Mark>,
}

fn fault(line: u64, reason: impl Into<String>) -> MarkError {
    // It may quote the line.
    let escaped =
        |it: char| if it.is_control() { it.escape_debug().collect() } else { String::from(it) };
    MarkError::Line(line as usize, reason.into().chars().map(escaped).collect())
}

impl Line<'_> {
    /// The names that follow the head.
    fn symbols(&self) -> impl Iterator<Item = &str> {
        let parts = self.statement.split('"').zip([false, true].into_iter().cycle());
        let words =
            parts.flat_map(|(part, is_quoted)| part.split(move |c| !is_quoted && !is_symbol(c)));
        words.filter(|word| !word.is_empty()).skip(1)
    }
}

fn is_symbol(character: char) -> bool {
    u8::try_from(character).is_ok_and(is_in_name)
}

/// `None` if the text is no mark, and an error if it is a faulty one.
fn mark_in(text: &str) -> Option<Result<Mark, &'static str>> {
    let text = text.to_ascii_lowercase();
    if text == "asyncmark" {
        return Some(Ok(Mark::Set));
    }
    let rest = text.strip_prefix("wait_asyncmark").filter(|rest| !rest.starts_with(is_symbol))?;
    let inside = rest.trim_start().strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let count = inside.and_then(|(count, _)| count.trim().parse().ok());
    Some(count.map(Mark::Wait).ok_or("a mark's wait is written `wait_asyncmark(N)`, with a number"))
}

/// The words of the comment on a line that has no statement. `rest` is what follows its labels,
/// once block comments are blanked.
fn comment_in<'t>(line: &'t str, rest: &'t str) -> &'t str {
    let block = || Some(line.trim_end().strip_suffix("*/")?.rsplit_once("/*")?.1);
    let comment = if rest.is_empty() { block().unwrap_or_default() } else { rest };
    without_comment(comment.trim_start_matches([';', '/', '#'])).trim()
}

/// `plain` is the listing without its block comments.
fn lines_of<'t>(listing: &'t str, plain: &'t str) -> Result<Vec<Line<'t>>, MarkError> {
    let numbered = (1..).zip(source::lines(listing).zip(source::lines(plain)));
    let (mut lines, mut closer) = (Vec::new(), None);
    for (number, (written, text)) in numbered {
        if let Some(wanted) = closer {
            closer = closer.filter(|_| !text.to_ascii_lowercase().contains(wanted));
            continue;
        }
        let Statement { labels, rest, code: statement } = Statement::of(text.trim_end());
        let mark =
            mark_in(if statement.is_empty() { comment_in(written, rest) } else { statement });
        let mark = mark.transpose().map_err(|why| fault(number, why))?;
        let opens_comment = || written.rfind("/*") > written.rfind("*/").max(text.rfind("/*"));
        if matches!(mark, Some(Mark::Wait(_))) && opens_comment() {
            let why = "the waits would land in the comment that starts on this line";
            return Err(fault(number, why));
        }
        let head = statement.split_whitespace().next().unwrap_or_default().to_ascii_lowercase();
        closer = FOREIGN.iter().find(|block| block.0 == head).map(|block| block.1);
        lines.push(Line { number, labels, head, statement, mark });
    }
    Ok(lines)
}

/// The processor of `.amdgcn_target "amdgcn-amd-amdhsa--NAME:features"`.
fn target_of(lines: &[Line]) -> Option<&'static Target> {
    let line = lines.iter().find(|line| line.head == ".amdgcn_target")?;
    let name = line.statement.split('"').nth(1)?.splitn(5, '-').nth(4)?;
    Target::named(name.split([':', '+']).next()?)
}

impl AsyncMarks {
    /// The listing with the right waits after each `wait_asyncmark(N)`, whether that is a statement
    /// or a comment on a line of its own. Nothing else changes, and no wait is added twice.
    ///
    /// Without `target`, the listing's `.amdgcn_target` names it.
    pub fn lower_listing<'t>(
        listing: &'t str,
        target: Option<&Target>,
    ) -> Result<Cow<'t, str>, MarkError> {
        let (plain, open_comment) = source::without_block_comments(listing);
        if let Some((line, _)) = open_comment {
            return Err(MarkError::Line(line, UNCLOSED.into()));
        }
        let lines = lines_of(listing, &plain)?;
        if !lines.iter().any(|line| matches!(line.mark, Some(Mark::Wait(_)))) {
            return Ok(Cow::Borrowed(listing));
        }
        let marks = Self::of(target.or_else(|| target_of(&lines)).ok_or(MarkError::NoTarget)?)?;
        let waits = marks.solve(&Reader::new(&marks, &lines).items()?, marks.timing.isa.waves[0]);
        let waits = waits.map_err(|(number, why)| MarkError::Line(number as usize, why))?;
        let (mut waits, mut lowered) = (waits.into_iter().peekable(), String::new());
        let mut ending = "\n";
        for (number, (text, own_ending)) in (1..).zip(source::with_endings(listing)) {
            lowered += text;
            let unchanged = lowered.len();
            ending = if own_ending.is_empty() { ending } else { own_ending };
            while let Some((_, wait)) = waits.next_if(|wait| wait.0 == number) {
                let indent = text.strip_suffix(text.trim_start()).filter(|it| !it.is_empty());
                lowered += &format!("{ending}{}{wait}", indent.unwrap_or("\t"));
            }
            lowered += if lowered.len() == unchanged { own_ending } else { ending };
        }
        Ok(lowered.into())
    }
}

struct Reader<'r> {
    marks: &'r AsyncMarks,
    lines: &'r [Line<'r>],
    /// The numbers of the lines that define each label. A numeric one can have several.
    labels: HashMap<&'r str, Vec<u64>>,
    functions: HashSet<&'r str>,
    /// Each opcode's flow, and whether some counter cares about it.
    opcodes: HashMap<OpcodeId, (Flow, bool)>,
}

impl<'r> Reader<'r> {
    fn new(marks: &'r AsyncMarks, lines: &'r [Line<'r>]) -> Self {
        let (mut labels, mut functions) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        for line in lines {
            for &label in &line.labels {
                labels.entry(label).or_default().push(line.number);
            }
            if line.head == ".type"
                && line.symbols().nth(1).is_some_and(|it| it.eq_ignore_ascii_case("function"))
            {
                functions.extend(line.symbols().next());
            }
        }
        let mut opcodes = HashMap::new();
        for form in marks.timing.isa.forms() {
            let known = opcodes.entry(form.opcode()).or_insert((form.flow(), false));
            known.1 |=
                form.accesses_memory() || marks.timing.classes_of(&form) & marks.relevant() != 0;
        }
        Self { marks, lines, labels, functions, opcodes }
    }

    fn items(&self) -> Result<Vec<Item>, MarkError> {
        let (mut items, mut built) = (Vec::new(), None);
        for line in self.lines {
            let place = line.number;
            if !line.labels.is_empty() {
                let starts_function = line.labels.iter().any(|it| self.functions.contains(it));
                items.push(Item { place, kind: Kind::Label { starts_function } });
            }
            let head = line.head.as_str();
            let is_assignment =
                line.statement.split_once('=').is_some_and(|it| it.0.trim().chars().all(is_symbol));
            let kind = match line.mark {
                Some(mark) => Kind::Mark(mark),
                None if EXPANDING.contains(&head) || head.starts_with(".if") => {
                    let why = format!("`{head}` hides which instructions run: expand it first");
                    return Err(fault(place, why));
                }
                None if DATA.contains(&head) => {
                    Kind::Opaque(format!("`{head}` may hide an instruction"))
                }
                None if head.is_empty() || head.starts_with('.') || is_assignment => continue,
                None => self.instruction(line, &mut built)?,
            };
            items.push(Item { place, kind });
        }
        Ok(items)
    }

    /// `built` is the label whose address has been built last, to which a long branch goes.
    fn instruction(&self, line: &Line, built: &mut Option<u64>) -> Result<Kind, MarkError> {
        let (isa, head) = (self.marks.timing.isa, line.head.as_str());
        let suffixes = isa.encodings.iter().map(|encoding| encoding.suffix).chain([""]);
        let opcode = suffixes.filter_map(|suffix| isa.opcode(head.strip_suffix(suffix)?)).next();
        let Some(&(flow, is_relevant)) = opcode.and_then(|opcode| self.opcodes.get(&opcode)) else {
            return Err(fault(line.number, format!("unknown instruction `{head}`")));
        };
        let label = || line.symbols().filter_map(|name| self.label(name, line.number)).next();
        let target = match flow {
            Flow::Next => {
                *built = line.statement.contains("-.").then(label).flatten().or(*built);
                None
            }
            Flow::Branch | Flow::Jump | Flow::OffsetJump => {
                Some(label().ok_or_else(|| fault(line.number, NO_LABEL))?)
            }
            _ => built.take(),
        };
        let instruction = is_relevant.then(|| isa.assemble(line.statement, isa.waves[0]));
        let instruction = instruction.transpose().map_err(|it| fault(line.number, it.message))?;
        Ok(Kind::Instruction { flow, instruction, target })
    }

    /// The line of a label. `1b` and `1f` are the nearest `1:` before and after the line `from`.
    fn label(&self, name: &str, from: u64) -> Option<u64> {
        let numeric = name.strip_suffix(['b', 'f']).filter(|it| it.parse::<u32>().is_ok());
        let places =
            self.labels.get(numeric.unwrap_or(name)).filter(|_| name.parse::<u32>().is_err())?;
        let after = places.partition_point(|&place| place <= from);
        match numeric {
            Some(_) if name.ends_with('b') => places[..after].last(),
            Some(_) => places.get(after),
            None => places.first(),
        }
        .copied()
    }
}
