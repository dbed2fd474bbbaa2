//! Random numbers and ids, all from the operating system.

use crate::wire::Error;

/// Bytes that nobody can guess, for a key or for an id that gives access.
pub fn bytes<const COUNT: usize>() -> Result<[u8; COUNT], Error> {
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes).map_err(|error| Error::other(format!("No randomness: {error}")))?;
    Ok(bytes)
}

/// `COUNT` [`bytes()`], written as hex digits.
pub fn hex<const COUNT: usize>() -> Result<String, Error> {
    Ok(hex::encode(bytes::<COUNT>()?))
}

/// A number that tells one replica from another, or spreads out retries. It must not protect anything, since it
/// is 0 on a system that has no randomness.
pub fn number() -> u64 {
    bytes().map(u64::from_ne_bytes).unwrap_or_default()
}
