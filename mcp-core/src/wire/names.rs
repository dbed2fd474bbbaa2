//! Names that are all but the same, as `dryRun` and `dry_run` are.

/// Whether `given` is a misspelling of `meant`: the two differ, but only in letter case and in the `_`, `-` or space
/// between their words.
pub(crate) fn is_slip_for(given: &[u8], meant: &[u8]) -> bool {
    given != meant && letters(given).eq(letters(meant))
}

/// The bytes of `name` in lower case, with nothing between its words.
fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|byte| !b"_- ".contains(byte)).map(u8::to_ascii_lowercase)
}
