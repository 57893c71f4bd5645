//! A subscription by regular expression, in RE2's syntax, and the topics that it matches.
//!
//! Matching takes time in proportion to the pattern's size and the name's length, both of which are
//! bounded. Topics are tried a slice at a time, and each only once.

use std::collections::BTreeSet;
use std::sync::Arc;

use dhara_replication::metadata::{Operation, Topic};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, Look};
use uuid::Uuid;

use crate::access::{Caller, On};
use crate::groups::catalog::Catalog;

const MAX_PATTERN_BYTES: usize = 8 << 10;
const MAX_COMPILED_BYTES: usize = 128 << 10;
const MAX_NESTING: u32 = 64;
/// Compiling costs about this many steps for each state.
const COMPILING_STEPS: usize = 100;

/// The member that last named a pattern.
#[derive(Default, PartialEq)]
pub(super) enum Viewer {
    /// It is not stored. A member that has the pattern stands in, before it is told any assignment.
    #[default]
    Unknown,
    Unrestricted,
    Restricted(Arc<Caller>),
}

#[derive(Default)]
pub(super) struct Pattern {
    pub users: u32,
    /// The catalog's version up to which topics have been tried.
    tried_version: u64,
    pub matches: BTreeSet<Uuid>,
    pub viewer: Viewer,
}

/// Matches whole names. They are ASCII, so classes are too.
pub fn compile(pattern: &str) -> Result<PikeVM, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    let mut parser = ParserBuilder::new();
    parser.unicode(false).utf8(false).nest_limit(MAX_NESTING);
    let parsed = parser
        .build()
        .parse(&unquoted(pattern))
        .map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
    let whole = Hir::concat(vec![Hir::look(Look::Start), parsed, Hir::look(Look::End)]);
    let config = Config::new()
        .utf8(false)
        .which_captures(WhichCaptures::Implicit)
        .nfa_size_limit(Some(MAX_COMPILED_BYTES));
    let states = Compiler::new().configure(config).build_from_hir(&whole);
    states
        .and_then(PikeVM::new_from_nfa)
        .map_err(|error| error.to_string())
}

/// Spells out what RE2 takes and the parser does not: `\Q...\E`, which Java's `Pattern.quote`
/// writes, and the hyphen in `[\w-.]`.
fn unquoted(mut pattern: &str) -> String {
    let mut plain = String::new();
    while let Some((before, escaped)) = pattern.split_once('\\') {
        plain.push_str(before);
        if let Some(quoted) = escaped.strip_prefix('Q') {
            let (literal, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            regex_syntax::escape_into(literal, &mut plain);
            pattern = rest;
        } else {
            let (first, rest) = escaped.split_at(escaped.ceil_char_boundary(1));
            plain.extend(["\\", first]);
            if "wWdDsS".contains(first) && rest.starts_with('-') {
                plain.push('\\');
            }
            pattern = rest;
        }
    }
    plain + pattern
}

impl Pattern {
    /// The matches that exist, and that its viewer may describe.
    pub fn topics<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Topic> {
        (self.matches.iter().filter_map(|id| catalog.by_id(*id))).filter(|topic| {
            match &self.viewer {
                Viewer::Restricted(it) => {
                    it.may(catalog.acls(), Operation::Describe, On::Topic(&topic.name))
                }
                Viewer::Unknown | Viewer::Unrestricted => true,
            }
        })
    }

    pub fn may_match(&self, topic: Uuid, catalog: &Catalog) -> bool {
        self.matches.contains(&topic) || catalog.arrivals_after(self.tried_version).next().is_some()
    }

    /// Tries new topics while there is `effort`, and says whether it has tried them all.
    pub fn resolve(&mut self, text: &str, catalog: &Catalog, effort: &mut usize) -> bool {
        let mut untried = catalog.arrivals_after(self.tried_version).peekable();
        if untried.peek().is_none() || *effort == 0 {
            return untried.peek().is_none();
        }
        self.matches.retain(|id| catalog.by_id(*id).is_some());
        // It compiled when it was taken. Should a later release refuse it, it matches nothing.
        let Ok(matcher) = compile(text) else {
            self.tried_version = catalog.version;
            return true;
        };
        let (states, cache) = (
            matcher.get_nfa().states().len(),
            &mut matcher.create_cache(),
        );
        let mut cost = states * COMPILING_STEPS;
        for (version, topic) in untried.by_ref() {
            if !topic.is_internal() && matcher.is_match(cache, &*topic.name) {
                self.matches.insert(topic.id);
            }
            self.tried_version = version;
            cost += states * topic.name.len();
            if cost >= *effort {
                break;
            }
        }
        *effort = effort.saturating_sub(cost);
        untried.peek().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_or_is_refused() {
        for (pattern, name, expected) in [
            ("orders.*", "orders-eu", Some(true)),
            ("orders", "orders-eu", Some(false)),
            (r"[\w-.]+\d-", "a-.1-", Some(true)),
            ("a|ab", "ab", Some(true)),
            (r"(^a\d+)|(^b)", "a12", Some(true)),
            (r"\Qa.b\E.*", "a.bc", Some(true)),
            (r"\Qa.b\E", "axb", Some(false)),
            (r"\\Qa", "a", Some(false)),
            ("(?i)[[:upper:]]", "a", Some(true)),
            ("(a*)*b", &"a".repeat(249), Some(false)),
            ("a)|(b", "a", None),
            ("(?=a)", "a", None),
            ("a\\", "a", None),
            ("((a{1000}){1000}){1000}", "a", None),
            (&"(".repeat(4_000), "a", None),
        ] {
            let found = compile(pattern).map(|it| it.is_match(&mut it.create_cache(), name));
            assert_eq!(found.ok(), expected, "{pattern}");
        }
    }
}
