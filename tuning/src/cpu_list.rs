//! The kernel's notation for a set of CPUs, such as `0-3,8`.

use std::collections::BTreeSet;

use crate::affinity::CPU_LIMIT;

/// The CPUs in `text`, or `None` if it is not a list of at least one.
pub(crate) fn parse(text: &str) -> Option<BTreeSet<usize>> {
    let mut cpus = BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= CPU_LIMIT {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus)
}

/// The shortest list of `cpus`, which may come in any order and repeat.
pub fn format(cpus: impl IntoIterator<Item = usize>) -> String {
    let sorted = Vec::from_iter(BTreeSet::from_iter(cpus));
    let ranges = sorted.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_are_read_and_written_as_the_kernel_does() {
        for (text, expected) in [
            ("0\n", Some("0")),
            ("8, 0 - 2,3,2", Some("0-3,8")),
            ("", None),
            ("1,", None),
            ("3-1", None),
            ("-1", None),
            ("all", None),
            ("0-99999999999", None),
        ] {
            assert_eq!(parse(text).map(format).as_deref(), expected, "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn any_set_comes_back(cpus in prop::collection::btree_set(0..64_usize, 1..40)) {
            prop_assert_eq!(parse(&format(cpus.clone())), Some(cpus));
        }
    }
}
