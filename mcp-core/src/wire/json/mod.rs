//! Reading JSON text, and editing an object without parsing its members.
//!
//! Whatever is built here from a large text counts against the [`allowance`](super::allowance).

mod members;
mod typed;

pub(super) use self::members::AsWritten;
pub(crate) use self::typed::{respell_whole_numbers, shorten};
pub use self::{members::Members, typed::parse};
use super::Id;
pub use super::literal::string;
pub(crate) use super::literal::{is_empty_list, without_quotes};

/// A progress token as we would have sent it. Ours are numbers, though a peer may return one as a string. The result
/// is `None` for a token that cannot be ours.
pub fn our_id(token: &Id) -> Option<Id> {
    token.as_integer().map(Id::from)
}
