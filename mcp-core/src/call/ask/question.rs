//! The kinds of question.

use serde::de::DeserializeOwned;

use crate::{
    schema::{
        protocol::{
            CreateMessageParams, CreateMessageResult, ElicitAction, ElicitParams, ElicitResult,
            InputRequest, ListRootsResult, Root,
        },
        repair,
    },
    wire::{Error, Method, RawJson, json},
};

/// What [`Context::ask`](crate::Context::ask) takes:
///
/// | Question | Asks | Answer |
/// |---|---|---|
/// | [`Form<T>`](super::Form) | the user, to fill in a `T` | [`Answer<T>`] |
/// | [`Link`] | the user, to open a page | [`Answer<()>`] |
/// | [`ElicitParams`] | the user, with a form known only at run time | [`ElicitResult`], unchecked |
/// | [`CreateMessageParams`] | the client's model | [`CreateMessageResult`] |
/// | [`Roots`] | the client, where to work | `Vec<`[`Root`]`>` |
/// | [`InputRequest`] | any of those, as another server has put it | [`RawJson`], unchecked |
pub trait Question: Sealed {
    /// What the client replies.
    type Answer;

    /// The question as it is sent.
    #[doc(hidden)]
    fn request(&self) -> Result<InputRequest, Error>;

    /// Reads the client's result, or says what is wrong with it.
    #[doc(hidden)]
    fn read(result: &RawJson) -> Result<Self::Answer, String>;

    /// The answer that stands for none, if this kind of question has one.
    #[doc(hidden)]
    fn unanswered() -> Option<Self::Answer> {
        None
    }
}

fn parse<T: DeserializeOwned>(method: Method, result: &RawJson) -> Result<T, String> {
    json::parse(repair(&method, result).as_ref().unwrap_or(result).as_str())
}

pub trait Sealed {}

impl<T> Sealed for super::Form<T> {}
impl Sealed for Link {}
impl Sealed for Roots {}
impl Sealed for InputRequest {}
impl Sealed for ElicitParams {}
impl Sealed for CreateMessageParams {}

/// What the user did with a [`Form`](super::Form) or a [`Link`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer<T> {
    /// Sent the form, or agreed to open the page.
    Accepted(T),
    /// Said no.
    Declined,
    /// Closed the question without choosing.
    Cancelled,
}

impl<T> Answer<T> {
    /// The value, if the user accepted.
    pub fn accepted(self) -> Option<T> {
        match self {
            Self::Accepted(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn read(
        result: &RawJson,
        content: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Self, String> {
        let result: ElicitResult = parse(Method::ELICIT, result)?;
        Ok(match result.action {
            ElicitAction::Accept => {
                Self::Accepted(content(result.content.as_ref().map_or("{}", RawJson::as_str))?)
            }
            ElicitAction::Decline => Self::Declined,
            ElicitAction::Cancel => Self::Cancelled,
        })
    }
}

/// Asks the user to open a page, for what must not pass through the client: a password, a payment.
///
/// Acceptance means that the page was opened, not that the user has finished there. Look that up
/// yourself, and if need be ask again. Our client then waits, and shows no link twice.
///
/// This is *elicitation* in URL mode. Asking fails if the client lacks that capability.
///
/// ```
/// use mcp_transports::{Context, Error, ask::Link};
///
/// async fn pay(cx: Context, (): ()) -> Result<&'static str, Error> {
///     let answer = cx.ask("pay", Link::new("Pay for the order", "https://shop.example/pay/17")).await?;
///     Ok(if answer.accepted().is_some() { "The page is open" } else { "Not paid" })
/// }
/// ```
#[doc(alias("elicitation", "URL elicitation"))]
#[derive(Clone, Debug)]
pub struct Link(ElicitParams);

impl Link {
    /// `message` tells the user why.
    pub fn new(message: impl Into<String>, url: impl Into<String>) -> Self {
        Self(ElicitParams::new(message).mode("url").url(url))
    }
}

impl Question for Link {
    type Answer = Answer<()>;

    fn request(&self) -> Result<InputRequest, Error> {
        self.0.request()
    }

    fn read(result: &RawJson) -> Result<Answer<()>, String> {
        Answer::read(result, |_| Ok(()))
    }

    fn unanswered() -> Option<Answer<()>> {
        Some(Answer::Cancelled)
    }
}

/// Asks the client for the folders and files that it wants the server to work in.
///
/// Asking fails if the client lacks the `roots` capability. They are its word, and keep no tool out
/// of other files.
///
/// ```
/// use mcp_transports::{Context, Error, ask::Roots};
///
/// async fn folders(cx: Context, (): ()) -> Result<String, Error> {
///     let roots = cx.ask("roots", Roots).await?;
///     Ok(roots.into_iter().map(|root| root.uri + "\n").collect())
/// }
/// ```
#[doc(alias = "roots/list")]
#[derive(Clone, Copy, Debug)]
pub struct Roots;

impl Question for Roots {
    type Answer = Vec<Root>;

    fn request(&self) -> Result<InputRequest, Error> {
        Ok(InputRequest::new(Method::ROOTS_LIST).params(RawJson::empty_object()))
    }

    fn read(result: &RawJson) -> Result<Vec<Root>, String> {
        parse(Method::ROOTS_LIST, result).map(|result: ListRootsResult| result.roots)
    }
}

impl Question for InputRequest {
    type Answer = RawJson;

    fn request(&self) -> Result<InputRequest, Error> {
        Ok(self.clone())
    }

    fn read(result: &RawJson) -> Result<RawJson, String> {
        Ok(result.clone())
    }
}

impl Question for ElicitParams {
    type Answer = ElicitResult;

    fn request(&self) -> Result<InputRequest, Error> {
        Ok(InputRequest::new(Method::ELICIT).params(RawJson::new(self)?))
    }

    fn read(result: &RawJson) -> Result<ElicitResult, String> {
        parse(Method::ELICIT, result)
    }

    fn unanswered() -> Option<ElicitResult> {
        Some(ElicitResult::new(ElicitAction::Cancel))
    }
}

impl Question for CreateMessageParams {
    type Answer = CreateMessageResult;

    fn request(&self) -> Result<InputRequest, Error> {
        Ok(InputRequest::new(Method::CREATE_MESSAGE).params(RawJson::new(self)?))
    }

    fn read(result: &RawJson) -> Result<CreateMessageResult, String> {
        parse(Method::CREATE_MESSAGE, result)
    }
}
