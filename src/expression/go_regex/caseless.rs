//! The price of `(?i)`. To ignore case in a class, the regex compiler visits each of its code points.

use regex_syntax::ast::{self, Ast, ClassSetItem, Visitor, parse::Parser};

/// For a class of a million code points.
const STEPS_PER_WIDE_CLASS: usize = 8_000_000;

/// An upper bound on the classes in which `source` ignores case.
pub fn classes(source: &str) -> usize {
    let ignores_case = source.split('?').skip(1).any(|rest| {
        let mut flags = rest.chars().take_while(|c| "imsxuRU-".contains(*c));
        flags.any(|flag| flag == 'i')
    });
    if !ignores_case {
        return 0;
    }
    let starts = ["[", r"\p", r"\P"].into_iter();
    starts.map(|start| source.matches(start).count()).sum()
}

pub fn steps(source: &str) -> usize {
    let has_wide_class = || {
        let tree = Parser::new().parse(source);
        tree.is_ok_and(|tree| ast::visit(&tree, Narrow).is_err())
    };
    match classes(source) {
        classes @ 1.. if has_wide_class() => classes * STEPS_PER_WIDE_CLASS,
        _ => 0,
    }
}

/// Fails at a class that reaches beyond ASCII. `[^/]` does not, since it is negated afterwards.
struct Narrow;

impl Visitor for Narrow {
    type Output = ();
    type Err = ();

    fn finish(self) -> Result<(), ()> {
        Ok(())
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
        match node {
            Ast::ClassUnicode(_) => Err(()),
            _ => Ok(()),
        }
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
        let is_wide = match item {
            ClassSetItem::Range(range) => !range.end.c.is_ascii(),
            ClassSetItem::Ascii(class) => class.negated,
            ClassSetItem::Bracketed(class) => class.negated,
            ClassSetItem::Unicode(_) | ClassSetItem::Perl(_) => true,
            ClassSetItem::Empty(_) | ClassSetItem::Literal(_) | ClassSetItem::Union(_) => false,
        };
        if is_wide { Err(()) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wide_class_costs_extra() {
        for ordinary in ["(?i)^acme/[a-z0-9-]+$", "(?i)[^/]+/[[:word:]]", r"\p{Any}"] {
            assert_eq!(steps(ordinary), 0, "{ordinary}");
        }
        for wide in [
            r"(?i)\p{Any}",
            "(?i)[[^a]]",
            "(?i)[][^a]]",
            "(?i)[[:^digit:]]",
            r"(?i:[a-\x{10FFFF}])",
        ] {
            assert!(steps(wide) >= STEPS_PER_WIDE_CLASS, "{wide}");
        }
    }
}
