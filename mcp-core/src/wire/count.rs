//! Counting bytes of one kind, fast enough to do for every message.

/// How many of `bytes` are wanted. `is_wanted` should be a few comparisons with no branch.
#[inline]
pub(super) fn count_bytes(bytes: &[u8], is_wanted: impl Fn(u8) -> bool) -> usize {
    let mut total = 0;
    // The count of a chunk fits in a `u8`, and such narrow sums compile to vector instructions.
    for chunk in bytes.chunks(128) {
        let in_chunk: u8 = chunk.iter().map(|byte| u8::from(is_wanted(*byte))).sum();
        total += usize::from(in_chunk);
    }
    total
}
