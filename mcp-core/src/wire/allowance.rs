//! The memory that parsing one text may take.
//!
//! `[{"":0}]` is 8 bytes of text, and nearly a hundred times that as a `Value`. So what is built from a
//! large text is counted, and parsing stops at [`FACTOR`] times its size. Parses within a parse, as for
//! each block of a result, draw on the same allowance.

use std::cell::Cell;

use serde::Deserialize;
use serde_json::Value;

use super::metered::Metered;

const FACTOR: usize = 8;
/// Any text may take this much.
const FLOOR: usize = 16 << 20;
/// No text up to this size can take more than the floor as a `Value`.
const SMALL: usize = FLOOR / 128;
/// The least that an allocation takes.
pub(super) const ALLOCATION: usize = 32;
/// A map's first allocation has room for this many members.
pub(super) const MAP_NODE: usize = 11;

pub const EXCEEDED: &str = "it has so many small values that they would take over 8 times its \
    size in memory; send less at a time, or have it read as RawJson";

thread_local! {
    /// What is left, while a large text is being parsed.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Ends the allowance, also after a panic.
struct Scope;

impl Drop for Scope {
    fn drop(&mut self) {
        LEFT.set(None);
    }
}

pub(super) fn is_counted(text: &str) -> bool {
    text.len() > SMALL || LEFT.get().is_some()
}

fn of(text: &str) -> usize {
    FLOOR.max(text.len().saturating_mul(FACTOR).saturating_add(SMALL))
}

/// Runs `work` on the allowance of `text`, or on the one that is in use. A failure costs nothing.
pub fn within<T, E>(text: &str, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    if let before @ Some(_) = LEFT.get() {
        return work().inspect_err(|_| LEFT.set(before));
    }
    let _scope = Scope;
    LEFT.set(Some(of(text)));
    work()
}

pub fn spend<E: serde::de::Error>(bytes: usize) -> Result<(), E> {
    let Some(left) = LEFT.get() else { return Ok(()) };
    LEFT.set(Some(left.checked_sub(bytes).ok_or_else(|| E::custom(EXCEEDED))?));
    Ok(())
}

/// `serde_json::from_str`, for a text that a peer has had a hand in.
pub fn from_str<'a, T: Deserialize<'a>>(text: &'a str) -> serde_json::Result<T> {
    if !is_counted(text) {
        return serde_json::from_str(text);
    }
    within(text, || {
        let mut parser = serde_json::Deserializer::from_str(text);
        let parsed = T::deserialize(Metered(&mut parser))?;
        parser.end().map(|()| parsed)
    })
}

/// From after the opening quote to after the closing one.
fn skip_string(bytes: &mut std::str::Bytes<'_>) {
    while bytes.find(|it| b"\"\\".contains(it)) == Some(b'\\') {
        bytes.next();
    }
}

/// Whether `json` may be taken apart into all its values.
pub fn has_room_for(json: &str) -> bool {
    json.len() <= SMALL || weight(json) <= of(json)
}

/// By how much a list grows when it gets its item `number`, counting from 1.
pub(super) fn growth(number: usize, item_size: usize) -> usize {
    match number {
        1 => (4 * item_size).max(ALLOCATION),
        5.. if (number - 1).is_power_of_two() => (number - 1) * item_size,
        _ => 0,
    }
}

/// What a map takes for a member beyond its first node. Its nodes may be half empty.
pub(super) const fn member_cost(member_size: usize) -> usize {
    2 * member_size
}

/// About what `json` takes as a `Value`.
pub(super) fn weight(json: &str) -> usize {
    const MEMBER: usize = size_of::<(String, Value)>();
    // Each list or object that is open, with how many entries it has had.
    let (mut open, mut bytes, mut sum) = (Vec::<(u8, usize)>::new(), json.bytes(), 0usize);
    let mut is_entry_due = false;
    while let Some(byte) = bytes.next() {
        if byte.is_ascii_whitespace() {
            continue;
        }
        if let Some((kind, count)) =
            open.last_mut().filter(|_| is_entry_due && !b"]}".contains(&byte))
        {
            *count += 1;
            sum += match (*kind, *count) {
                (b'[', count) => growth(count, size_of::<Value>()),
                (_, 1) => MAP_NODE * MEMBER + ALLOCATION,
                (_, ..=MAP_NODE) => 0,
                _ => member_cost(MEMBER),
            };
        }
        is_entry_due = matches!(byte, b'[' | b'{' | b',');
        match byte {
            // Deeper than this, serde_json gives up by itself.
            b'[' | b'{' if open.len() > 128 => break,
            b'[' | b'{' => open.push((byte, 0)),
            b']' | b'}' => drop(open.pop()),
            b'"' => {
                let before = bytes.len();
                skip_string(&mut bytes);
                sum += ALLOCATION.max(before - bytes.len());
            }
            _ => {}
        }
    }
    sum
}
