//! The members of a message that the protocol itself reads. They are found in the same pass that checks
//! the message, and stay raw until they are needed.

use super::{
    key,
    scan::{Scanner, Span, has_private_key},
};

/// A message, or a member of it, of its params, or of their `_meta`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Member {
    Message,
    JsonRpc,
    Id,
    Method,
    Result,
    Error,
    Params,
    Name,
    Uri,
    Arguments,
    Answers,
    State,
    Meta,
    Version,
    Capabilities,
    LogLevel,
    TraceParent,
    ProgressToken,
}

impl Member {
    fn inner(self, key: &str) -> Option<Self> {
        Some(match (self, key) {
            (Self::Message, "jsonrpc") => Self::JsonRpc,
            (Self::Message, "id") => Self::Id,
            (Self::Message, "method") => Self::Method,
            (Self::Message, "result") => Self::Result,
            (Self::Message, "error") => Self::Error,
            (Self::Message, "params") => Self::Params,
            (Self::Params, "name") => Self::Name,
            (Self::Params, "uri") => Self::Uri,
            (Self::Params, "arguments") => Self::Arguments,
            (Self::Params, "inputResponses") => Self::Answers,
            (Self::Params, "requestState") => Self::State,
            (Self::Params, "_meta") => Self::Meta,
            (Self::Meta, key::VERSION) => Self::Version,
            (Self::Meta, key::CAPABILITIES) => Self::Capabilities,
            (Self::Meta, key::LOG_LEVEL) => Self::LogLevel,
            (Self::Meta, "traceparent") => Self::TraceParent,
            (Self::Meta, "progressToken") => Self::ProgressToken,
            _ => return None,
        })
    }
}

/// Where each [`Member`] lies in a text.
#[derive(Clone, Default)]
pub(super) struct Head {
    spans: [Span; Member::ProgressToken as usize + 1],
    /// A bit for each that is there and is not null.
    given: u32,
}

/// Why a text cannot be taken as it is. Of several reasons, the earliest here counts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// It is not JSON that a `RawValue` takes, or has 4 GiB or more.
    Text,
    Message(String),
    /// The rest of the head has been read.
    Params(String),
}

impl Head {
    /// Reads `whole`, which is all of `text` from `start`.
    pub(super) fn read(&mut self, text: &str, start: usize, whole: Member) -> Result<(), Fault> {
        let (mut scanner, mut fault) = (Scanner::new(text, start), None);
        let is_json =
            self.note(&mut scanner, whole, &mut fault).is_some() && scanner.peek().is_none();
        if !is_json || has_private_key(&text[start..]) {
            return Err(Fault::Text);
        }
        fault.map_or(Ok(()), Err)
    }

    fn note(
        &mut self,
        scanner: &mut Scanner,
        own: Member,
        fault: &mut Option<Fault>,
    ) -> Option<()> {
        let first = scanner.peek()?;
        let has_members = matches!(own, Member::Message | Member::Params | Member::Meta);
        self.spans[own as usize] = if has_members && first == b'{' {
            scanner.object(|scanner, key| {
                let Some(key) = key else {
                    blame(fault, own, "a key has half of a surrogate pair".into());
                    return scanner.value().map(drop);
                };
                let Some(inner) = own.inner(key) else { return scanner.value().map(drop) };
                // A proxy may have acted on the other.
                if !self.spans[inner as usize].is_nowhere() {
                    blame(fault, own, format!("duplicate field `{key}`"));
                }
                self.note(scanner, inner, fault)
            })?
        } else {
            if has_members && (first != b'n' || own == Member::Message) {
                blame(fault, own, "expected an object".into());
            }
            scanner.value()?
        };
        self.given |= u32::from(first != b'n') << own as u32;
        Some(())
    }

    /// Whether it is there and is not null.
    #[inline]
    pub(super) fn has(&self, member: Member) -> bool {
        self.given >> member as u32 & 1 == 1
    }

    /// Its JSON, unless it is absent or null.
    #[inline]
    pub(super) fn get<'a>(&self, member: Member, text: &'a str) -> Option<&'a str> {
        self.has(member).then(|| self.even_null(member, text))?
    }

    #[inline]
    pub(super) fn even_null<'a>(&self, member: Member, text: &'a str) -> Option<&'a str> {
        self.spans[member as usize].within(text)
    }
}

#[cold]
fn blame(fault: &mut Option<Fault>, member: Member, reason: String) {
    let new = match member {
        Member::Message => Fault::Message(reason),
        Member::Meta => Fault::Params(format!("_meta: {reason}")),
        _ => Fault::Params(reason),
    };
    *fault = fault.take().into_iter().chain([new]).min();
}
