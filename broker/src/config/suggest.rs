//! Wording for a name that is not known.

/// No known name is half this long, and comparing costs the product of the lengths.
const MAX_COMPARED_CHARS: usize = 100;

/// The candidate that `name` is most likely a slip for.
pub(super) fn nearest<T: AsRef<str>>(name: &str, candidates: impl Iterator<Item = T>) -> T {
    let name = clip(name).to_ascii_lowercase();
    let likeness = |candidate: &T| {
        let candidate = candidate.as_ref().to_ascii_lowercase();
        // Edit distance catches slips of the hand; shared pairs of letters catch missing words.
        strsim::normalized_damerau_levenshtein(&name, &candidate)
            + strsim::sorensen_dice(&name, &candidate)
    };
    let scored = candidates.map(|candidate| (likeness(&candidate), candidate));
    scored
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("there are known names")
        .1
}

/// The same among names that users chose, if one is near enough.
pub fn likely_meant<'a>(name: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |it: &str| strsim::damerau_levenshtein(clip(name), clip(it));
    let near = candidates
        .filter(|it| it.eq_ignore_ascii_case(name) || distance(it) <= name.len().min(8) / 3);
    near.min_by_key(|it| distance(it))
}

/// The start of a user's text, short enough to repeat in a message.
pub(super) fn clip(text: &str) -> &str {
    text.char_indices()
        .nth(MAX_COMPARED_CHARS)
        .map_or(text, |(end, _)| &text[..end])
}
