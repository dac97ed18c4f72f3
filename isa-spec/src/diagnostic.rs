//! Collects faults in the spec and prints them with their source lines.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::source::SourceFile;

/// Every fault found in one run. `Display` prints them all.
#[derive(Default)]
pub struct Diagnostics {
    files: Vec<SourceFile>,
    errors: Vec<Diagnostic>,
}

/// One fault.
pub struct Diagnostic {
    at: &'static str,
    message: String,
    related: Vec<(&'static str, String)>,
    help: Option<String>,
}

impl Diagnostic {
    /// Points at a second place that the fault involves.
    pub fn also(&mut self, at: &'static str, label: impl Into<String>) -> &mut Self {
        self.related.push((at, label.into()));
        self
    }

    /// Says how to mend the fault.
    pub fn help(&mut self, text: impl Into<String>) -> &mut Self {
        self.help = Some(text.into());
        self
    }

    /// Offers the candidate that is nearest to a mistyped name.
    pub fn suggest<'a>(
        &mut self,
        typed: &str,
        candidates: impl IntoIterator<Item = &'a str>,
    ) -> &mut Self {
        let distances =
            candidates.into_iter().map(|name| (strsim::osa_distance(typed, name), name));
        match distances.min() {
            Some((distance, name)) if distance <= typed.len().div_ceil(3) => {
                self.help(format!("did you mean `{name}`?"))
            }
            _ => self,
        }
    }
}

impl Diagnostics {
    pub(crate) fn add_file(&mut self, file: SourceFile) {
        self.files.push(file);
    }

    /// Reports a fault at `at`, a slice of a spec file. Any other string gives no source line.
    pub fn error(&mut self, at: &'static str, message: impl Into<String>) -> &mut Diagnostic {
        let index = self.errors.len();
        self.errors.push(Diagnostic { at, message: message.into(), related: vec![], help: None });
        &mut self.errors[index]
    }

    /// Reports that `name` is none of the `known` names of its `kind`.
    pub fn unknown<'a>(
        &mut self,
        kind: &str,
        name: &'static str,
        known: impl IntoIterator<Item = &'a str>,
    ) {
        self.error(name, format!("unknown {kind} `{name}`")).suggest(name, known);
    }

    /// Reports each name that stands twice in `names`.
    pub fn require_unique(&mut self, kind: &str, names: impl IntoIterator<Item = &'static str>) {
        let mut seen = HashMap::new();
        for name in names {
            if let Some(first) = seen.insert(name, name) {
                self.error(name, format!("{kind} `{name}` is defined twice"))
                    .also(first, "first defined here")
                    .help("remove or rename one of them");
            }
        }
    }

    /// How many faults have been reported so far.
    pub fn count(&self) -> usize {
        self.errors.len()
    }

    /// Gives `value` if no fault was reported.
    pub fn into_result<T>(self, value: T) -> Result<T, Self> {
        if self.errors.is_empty() { Ok(value) } else { Err(self) }
    }

    fn locate(&self, text: &str) -> Option<(SourceFile, Range<usize>)> {
        self.files.iter().find_map(|file| {
            let start = text.as_ptr().addr().checked_sub(file.text.as_ptr().addr())?;
            let end = start + text.len();
            (end <= file.text.len()).then_some((*file, start..end))
        })
    }

    fn render(&self, error: &Diagnostic) -> String {
        let primary = (error.at, AnnotationKind::Primary, None);
        let related =
            error.related.iter().map(|(at, label)| (*at, AnnotationKind::Context, Some(label)));
        let snippets = [primary].into_iter().chain(related).filter_map(|(at, kind, label)| {
            let (file, span) = self.locate(at)?;
            Some(
                Snippet::source(file.text).path(file.path).annotation(kind.span(span).label(label)),
            )
        });
        let group = Group::with_title(Level::ERROR.primary_title(&error.message))
            .elements(snippets)
            .elements(error.help.iter().map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[group])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A fault in a parent folder is met again for each child.
        let mut seen = std::collections::HashSet::new();
        for error in &self.errors {
            if seen.insert((error.at.as_ptr(), &error.message)) {
                writeln!(formatter, "{}\n", self.render(error))?;
            }
        }
        write!(formatter, "faults in the spec: {}", seen.len())
    }
}

impl fmt::Debug for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Diagnostics {}
