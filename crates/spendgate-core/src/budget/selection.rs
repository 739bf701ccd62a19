//! Which of the cases are run.

use std::collections::BTreeSet;

use crate::util::text;

/// Which cases are run and judged. By default, all are.
#[derive(Clone, Debug)]
pub enum Selection {
    /// The patterns of `--case`, if there are any.
    Patterns(Vec<String>),
    /// A case that chaos strikes, and the test that makes it run.
    Exactly(BTreeSet<String>),
}

impl Default for Selection {
    fn default() -> Self {
        Self::Patterns(Vec::new())
    }
}

impl Selection {
    pub fn is_all(&self) -> bool {
        matches!(self, Self::Patterns(patterns) if patterns.is_empty())
    }

    pub fn has(&self, case: &str) -> bool {
        match self {
            Self::Patterns(patterns) => {
                self.is_all() || patterns.iter().any(|pattern| fits_case(pattern, case))
            }
            Self::Exactly(names) => names.contains(case),
        }
    }
}

/// A pattern may fit any part of a name that does not start or end within a word.
pub fn fits_case(pattern: &str, case: &str) -> bool {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let breaks =
        case.char_indices().filter(|(_, c)| !is_word(*c)).flat_map(|(at, c)| [at, at + c.len_utf8()]);
    let ends = Vec::from_iter([0].into_iter().chain(breaks).chain([case.len()]));
    // Most names fail this at once.
    text::glob(&format!("*{pattern}*"), case)
        && (0..ends.len())
            .any(|start| ends[start..].iter().any(|&end| text::glob(pattern, &case[ends[start]..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_fits_whole_words_of_a_name() {
        let name = "tests/test_shop.py::test_refund[row-10]";
        for pattern in [name, "test_refund", "TEST_RE*", "*refund*", "test_shop.py", "row-10", "*"] {
            assert!(fits_case(pattern, name), "{pattern}");
        }
        for pattern in ["refund", "row-1", "test_refund_twice"] {
            assert!(!fits_case(pattern, name), "{pattern}");
        }
    }
}
