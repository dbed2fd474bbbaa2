//! What kind of result a reply is, as its `resultType` says.

/// The kind of a result. A result that names no kind is complete, and no legacy result names one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultType {
    /// The answer to the request.
    Complete,
    /// Questions, with whose answers the request is to be sent again.
    InputRequired,
    /// A task, which will have the answer later.
    Task,
    /// A kind that some extension defines.
    Other(String),
}

impl ResultType {
    /// The kind of a result whose `resultType` is `name`, or is absent.
    pub fn from_name(name: Option<&str>) -> Self {
        match name {
            None | Some("complete") => Self::Complete,
            Some("input_required") => Self::InputRequired,
            Some("task") => Self::Task,
            Some(other) => Self::Other(other.to_owned()),
        }
    }

    /// The name as it is sent.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Complete => "complete",
            Self::InputRequired => "input_required",
            Self::Task => "task",
            Self::Other(name) => name,
        }
    }
}
