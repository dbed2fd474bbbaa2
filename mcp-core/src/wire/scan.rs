//! Finding where the members of a JSON object lie, in the one pass that checks the text.
//!
//! serde_json checks every value but a string with no escapes. Its own way to a value's text, `RawValue`,
//! reads that value twice, and cannot both enter an object and tell where it ends.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json;

/// Where a value lies in a text. The default is nowhere.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub(super) fn is_nowhere(self) -> bool {
        self.end == 0
    }

    #[inline]
    pub(super) fn within(self, text: &str) -> Option<&str> {
        text.get(self.start as usize..self.end as usize).filter(|_| !self.is_nowhere())
    }
}

/// Each method gives `None` if the text is not JSON, or is 4 GiB or more.
pub(super) struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str, at: usize) -> Self {
        Self { text, at }
    }

    /// The next byte that is not space.
    #[inline]
    pub(super) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    #[inline]
    fn since(&self, start: usize) -> Option<Span> {
        Some(Span { start: start as u32, end: self.at.try_into().ok()? })
    }

    /// Passes a string that has no escapes, if that is next, and gives its contents.
    #[inline]
    fn plain_string(&mut self) -> Option<&'a str> {
        let rest = self.text.get(self.at..)?.strip_prefix('"')?;
        let (contents, after) = rest.split_at_checked(plain_length(rest.as_bytes())?)?;
        after.starts_with('"').then(|| {
            self.at += contents.len() + 2;
            contents
        })
    }

    /// Passes any value.
    pub(super) fn value(&mut self) -> Option<Span> {
        self.peek()?;
        let start = self.at;
        if self.plain_string().is_none() {
            let mut values =
                serde_json::Deserializer::from_str(self.text.get(start..)?).into_iter();
            let IgnoredAny = values.next()?.ok()?;
            self.at += values.byte_offset();
        }
        self.since(start)
    }

    /// Passes an object. `member` is given each key, or `None` for one that is not Unicode, and must pass
    /// its value.
    pub(super) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, Option<&str>) -> Option<()>,
    ) -> Option<Span> {
        self.take(b'{')?;
        let start = self.at - 1;
        let mut has_more = self.peek()? != b'}';
        while has_more {
            self.peek().filter(|byte| *byte == b'"')?;
            let key = match self.plain_string() {
                Some(key) => Some(key.into()),
                None => json::string(self.value()?.within(self.text)?),
            };
            self.take(b':')?;
            member(self, key.as_deref())?;
            has_more = self.take(b',').is_some();
        }
        self.take(b'}')?;
        self.since(start)
    }
}

/// Where the first quote, backslash or control character is. Most strings here are too short for `memchr`
/// to pay, so this looks at the eight bytes of a word at once.
#[inline]
fn plain_length(bytes: &[u8]) -> Option<usize> {
    const EACH: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words.iter().copied().map(u64::from_le_bytes).enumerate() {
        let found = (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (EACH << 7);
        if found != 0 {
            return Some(8 * index + found.trailing_zeros() as usize / 8);
        }
    }
    Some(8 * words.len() + rest.iter().position(|byte| matches!(byte, ..b' ' | b'"' | b'\\'))?)
}

/// Whether valid JSON has serde_json's private key, under which a `Value` would take a string for JSON and
/// parse it beyond every limit. `RawValue` refuses that.
pub(super) fn has_private_key(json: &str) -> bool {
    memchr::memchr2(b'$', b'\\', json.as_bytes()).is_some()
        && (json.contains("$serde_json") || json.contains("\\u00"))
        && serde_json::from_str::<&RawValue>(json).is_err()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TOKENS: [&str; 20] = [
        "{",
        "}",
        "[",
        "]",
        ":",
        ",",
        " ",
        "\n",
        "\"",
        "\\",
        "\u{1}",
        "\u{c}",
        "é",
        "1",
        "-0.5e3",
        "null",
        "tru",
        r#""a""#,
        r#""\u0061\"""#,
        r#""a":"#,
    ];

    fn members(text: &str) -> Option<Vec<(String, &str)>> {
        let (mut scanner, mut found) = (Scanner::new(text, 0), Vec::new());
        scanner.object(|scanner, key| {
            found.push((key?.to_owned(), scanner.value()?.within(text)?));
            Some(())
        })?;
        scanner.peek().is_none().then_some(found)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, ..mcp_test_support::seeded() })]

        #[test]
        fn a_plain_string_ends_at_its_first_special_byte(text in r#"[ !#\]é]{0,20}[\x00\x1f"\\]?.{0,9}"#) {
            let expected = text.bytes().position(|byte| byte < b' ' || b"\"\\".contains(&byte));
            prop_assert_eq!(plain_length(text.as_bytes()), expected);
        }

        #[test]
        fn it_takes_what_serde_json_takes_and_finds_the_same_members(
            edits in prop::collection::vec((0..26_usize, 0..2_usize, 0..=TOKENS.len()), 0..3),
        ) {
            let good = r#" { "a" : 1 , "\u0062" : "é" , "c" : [ "\n" , { } ] , "" : null } "#;
            let mut tokens: Vec<_> = good.split(' ').collect();
            for (at, cut, token) in edits {
                let at = at.min(tokens.len() - 1);
                tokens.splice(at..at + cut, TOKENS.get(token).copied());
            }
            let text = tokens.concat();
            let expected = serde_json::from_str::<json::Members<&RawValue>>(&text).ok();
            let expected = expected.map(|it| it.0.into_iter().map(|(key, it)| (key, it.get())).collect());
            prop_assert_eq!(members(&text).map(|found| json::Members::new(found).0), expected, "{}", text);
        }
    }
}
