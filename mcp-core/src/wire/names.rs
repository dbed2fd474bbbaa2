//! Names that are all but the same.

/// Whether the two differ, but only in letter case and in what parts their words.
pub fn is_slip_for(given: &[u8], meant: &[u8]) -> bool {
    fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
        name.iter().filter(|byte| !b"_- ".contains(byte)).map(u8::to_ascii_lowercase)
    }
    given != meant && letters(given).eq(letters(meant))
}
