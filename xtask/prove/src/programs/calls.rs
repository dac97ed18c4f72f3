//! Subroutines inside a function, and calls of device functions.

use super::addresses::Lies;
use super::writer::{Pair, Writer};

/// A device function.
pub struct Callee {
    pub name: String,
    pub source: String,
    link: Pair,
    /// What it overwrites. `None` if only its first caller knows how to call it.
    taken: Option<u128>,
}

impl Writer<'_> {
    /// Statements, and a return through `link`, which may travel in the meantime.
    fn body(&mut self, link: Pair) -> String {
        let (mark, block) = (self.mark(), self.block());
        format!("{mark}{block}{}s_set_pc_i64 {link}\n", self.part(|this| this.journey(link)))
    }

    /// Writes a subroutine. Gives its label, whether it is near, and what must stand here.
    fn local_code(&mut self, link: Pair) -> (String, bool, String) {
        let (label, over) = (self.label(), self.label());
        let code = format!("{label}:\n{}", self.body(link));
        if self.random.one_in(3) {
            return (label, true, format!("s_branch {over}\n{code}{over}:\n"));
        }
        self.tails[0].insert_str(0, &code);
        (label, !self.is_large, String::new())
    }

    fn call_to(&mut self, label: &str, link: Pair, is_near: bool) -> String {
        if is_near && self.random.one_in(2) {
            return format!("s_call_i64 {link}, {label}\n");
        }
        if self.random.one_in(4) {
            return format!(
                "{}s_swap_pc_i64 {link}, {link}\n",
                self.build(link, label, Lies::InText)
            );
        }
        self.scoped(|this| {
            let (built, pair) = this.address(label, Lies::InText);
            format!("{built}s_swap_pc_i64 {link}, {pair}\n")
        })
    }

    fn link(&mut self) -> Pair {
        if self.held & Pair::LINK.bit() == 0 && self.random.one_in(2) {
            return self.hold(Pair::LINK);
        }
        self.shape("a link outside s[30:31]");
        self.sgprs()
    }

    pub fn subroutine(&mut self) -> String {
        self.shape("a local subroutine");
        let link = self.link();
        let (label, is_near, code) = self.local_code(link);
        let again = self.part(|this| match this.random.one_in(2) {
            true => this.block() + &this.call_to(&label, link, is_near),
            false => String::new(),
        });
        let first = self.call_to(&label, link, is_near);
        if self.random.one_in(2) { first + &again + &code } else { code + &first + &again }
    }

    /// Tensile chooses an activation once, and calls it later.
    pub fn one_of_several_subroutines(&mut self) -> String {
        self.shape("a call through a pair that is set on several paths");
        let (link, pair, chosen) = (self.link(), self.sgprs(), self.label());
        let (mut text, mut code) = (String::new(), String::new());
        for is_last in [false, false, true].into_iter().skip(self.random.below(2) as usize) {
            let ((label, _, here), next) = (self.local_code(link), self.label());
            let built = self.build(pair, &label, Lies::Ahead);
            code += &here;
            text += &match is_last {
                true => built,
                false => format!(
                    "{}s_cbranch_scc1 {next}\n{built}s_branch {chosen}\n{next}:\n",
                    self.condition()
                ),
            };
        }
        let call = |this: &mut Self| format!("{}s_swap_pc_i64 {link}, {pair}\n", this.block());
        let journey = self.part(|this| this.journey(pair));
        format!("{text}{chosen}:\n{journey}{}{}{code}", call(self), self.part(call))
    }

    /// Writes a device function that begins with `head`. Without one, any caller may use it.
    fn callee(&mut self, link: Pair, head: Option<&dyn Fn(&mut Self) -> String>) -> String {
        self.shape("a device function");
        let name = if self.random.one_in(10) { self.label() } else { self.name("f") };
        let outer = (std::mem::take(&mut self.tails), std::mem::take(&mut self.taken));
        let mut text = head.map_or(String::new(), |head| self.scoped(head));
        if self.random.one_in(5) {
            self.shape("a tail call");
            let (block, next) = (self.block(), self.callee(link, None));
            text += &block;
            text += &self.scoped(|this| match !this.is_large && this.random.one_in(2) {
                true => format!("s_branch {next}\n"),
                false => {
                    let (built, pair) = this.address(&next, Lies::InText);
                    format!("{built}s_set_pc_i64 {pair}\n")
                }
            });
        } else {
            text += &self.body(link);
        }
        let source = self.function(&name, &text, false);
        let taken = head.is_none().then_some(self.taken | link.bit());
        self.callees.push(Callee { name: name.clone(), source, link, taken });
        (self.tails, self.taken) = (outer.0, outer.1 | self.taken);
        name
    }

    /// An earlier device function that harms nothing here, or else a new one.
    fn any_callee(&mut self) -> (String, Pair) {
        let is_harmless = |it: &&Callee| it.taken.is_some_and(|taken| taken & self.held == 0);
        let earlier = self.callees.iter().rfind(is_harmless).filter(|_| !self.random.one_in(3));
        if let Some((name, link, taken)) = earlier.map(|it| (it.name.clone(), it.link, it.taken)) {
            self.shape("a device function with several callers");
            self.taken |= taken.unwrap_or_default();
            return (name, self.hold(link));
        }
        let link = self.link();
        (self.callee(link, None), link)
    }

    pub fn call(&mut self) -> String {
        // A device function is entered with the banks at zero.
        if self.is_in_bank {
            return self.subroutine();
        }
        let (name, link) = self.any_callee();
        if !self.random.one_in(4) {
            return self.call_to(&name, link, !self.is_large);
        }
        self.shape("a call through a function pointer");
        let pointer = self.label();
        self.has_known_targets = false;
        self.place_data(".data", &format!(".p2align 3\n{pointer}: .quad {name}\n"));
        let (built, pair) = self.address(&pointer, Lies::Anywhere);
        format!(
            "{built}s_load_b64 {pair}, {pair}, 0\ns_wait_kmcnt 0\ns_swap_pc_i64 {link}, {pair}\n"
        )
    }

    /// The callee loads constants through its argument, or calls it.
    pub fn call_with_pointer(&mut self) -> String {
        if self.is_in_bank {
            return self.subroutine();
        }
        self.shape("a pointer passed as an argument");
        let (argument, link) = (self.sgprs(), self.link());
        let (label, data, name) = if self.is_large || self.random.one_in(2) {
            // The function that gets it has no known set of targets of its own.
            self.has_known_targets = false;
            let (callback, inner) = self.any_callee();
            let head = move |_: &mut Self| format!("s_swap_pc_i64 {inner}, {argument}\n");
            (callback, String::new(), self.callee(link, Some(&head)))
        } else {
            let (label, data) = self.labelled_words();
            (label, data, self.callee(link, Some(&|this| this.load_through(argument))))
        };
        let built = self.build(argument, &label, Lies::InText);
        let journey = self.part(|this| this.journey(argument));
        format!("{built}{journey}{}{data}", self.call_to(&name, link, !self.is_large))
    }
}
