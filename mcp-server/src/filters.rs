//! The functions that decide which tools, prompts, resources and event types a caller may see.
//!
//! All filters of a server must agree, and [all clones of the server](crate::guards) have the same filters.
//!
//! Asking has two steps, so that a call with no async filter never waits. `agree_so_far` asks the plain filters and
//! collects the futures of the async ones in [`PendingAnswers`], which the caller of that function then awaits.

use std::sync::Arc;

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{self, try_join_all},
    stream,
};
use mcp_core::{
    BoxError, Context, OfferKind,
    protocol::{EventType, Prompt, Resource, Tool},
};

use crate::{guards::GuardList, work::Work};

/// How many entries of one list the async filters look at at once.
const FILTERED_AT_ONCE: usize = 16;

/// What a filter is asked about.
pub(crate) enum Subject {
    Tool(Arc<Tool>),
    Prompt(Arc<Prompt>),
    Resource(Arc<Resource>),
    Event(Arc<EventType>),
}

/// A definition that filters can be set for.
pub(crate) trait Filterable: Clone + Send + Sync + 'static {
    const KIND: OfferKind;

    fn into_subject(self: Arc<Self>) -> Subject;

    /// The definition in `subject`, if it has this type.
    fn from_subject(subject: &Subject) -> Option<&Arc<Self>>;
}

impl Filterable for Tool {
    const KIND: OfferKind = OfferKind::Tool;

    fn into_subject(self: Arc<Self>) -> Subject {
        Subject::Tool(self)
    }

    fn from_subject(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Tool(tool) = subject { Some(tool) } else { None }
    }
}

impl Filterable for Prompt {
    const KIND: OfferKind = OfferKind::Prompt;

    fn into_subject(self: Arc<Self>) -> Subject {
        Subject::Prompt(self)
    }

    fn from_subject(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Prompt(prompt) = subject { Some(prompt) } else { None }
    }
}

impl Filterable for Resource {
    const KIND: OfferKind = OfferKind::Resource;

    fn into_subject(self: Arc<Self>) -> Subject {
        Subject::Resource(self)
    }

    fn from_subject(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Resource(resource) = subject { Some(resource) } else { None }
    }
}

impl Filterable for EventType {
    const KIND: OfferKind = OfferKind::Event;

    fn into_subject(self: Arc<Self>) -> Subject {
        Subject::Event(self)
    }

    fn from_subject(subject: &Subject) -> Option<&Arc<Self>> {
        if let Subject::Event(event_type) = subject { Some(event_type) } else { None }
    }
}

/// A user's filter for one kind of subject. It agrees to every subject of another kind.
pub(crate) struct Filter {
    kind: OfferKind,
    agrees: Box<Agrees>,
}

/// Asks a filter. An async filter says yes for now, and adds its real answer to the pending answers.
type Agrees = dyn Fn(&Context, &Subject, &mut PendingAnswers) -> bool + Send + Sync;

impl Filter {
    /// A filter that answers at once.
    pub(crate) fn new<T: Filterable>(
        filter: impl Fn(&Context, &T) -> bool + Send + Sync + 'static,
    ) -> Self {
        let agrees: Box<Agrees> = Box::new(move |cx, subject, _| {
            T::from_subject(subject).is_none_or(|definition| filter(cx, definition))
        });
        Self { kind: T::KIND, agrees }
    }

    /// A filter that must look something up.
    pub(crate) fn new_async<T: Filterable, F, Fut>(filter: F) -> Self
    where
        F: Fn(Context, Arc<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        let agrees: Box<Agrees> = Box::new(move |cx, subject, pending| {
            if let Some(definition) = T::from_subject(subject) {
                pending.0.push(filter(cx.clone(), definition.clone()).boxed());
            }
            true
        });
        Self { kind: T::KIND, agrees }
    }
}

/// The answers that async filters have yet to give about one subject.
#[derive(Default)]
pub(crate) struct PendingAnswers(Vec<Work<bool>>);

impl PendingAnswers {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits for the answers, and says whether all of them are yes.
    pub(crate) async fn all_agree(self) -> Result<bool, BoxError> {
        let answers = try_join_all(self.0).await?;
        Ok(!answers.contains(&false))
    }
}

/// The filters of one server. A clone is a handle to the same filters.
#[derive(Clone, Default)]
pub(crate) struct Filters(Arc<GuardList<Filter>>);

impl Filters {
    pub(crate) fn add(&self, filter: Filter) {
        self.0.add(Arc::new(filter));
    }

    /// Whether there is a filter for subjects of this kind.
    pub(crate) fn has_any_for(&self, kind: OfferKind) -> bool {
        let Some(filters) = self.0.current() else { return false };
        filters.iter().any(|filter| filter.kind == kind)
    }

    /// Whether the caller may see a subject, provided that the answers added to `pending` are yes too. The subject
    /// is made only if there is a filter to ask.
    pub(crate) fn agree_so_far(
        &self,
        make_subject: impl FnOnce() -> Subject,
        cx: &Context,
        pending: &mut PendingAnswers,
    ) -> bool {
        let Some(filters) = self.0.current() else { return true };
        let subject = make_subject();
        filters.iter().all(|filter| (filter.agrees)(cx, &subject, pending))
    }

    /// Whether the caller may see something that is not registered, such as an entry of a computed list.
    pub(crate) async fn allow<T: Filterable>(
        &self,
        definition: T,
        cx: &Context,
    ) -> Result<bool, BoxError> {
        let mut pending = PendingAnswers::default();
        if !self.agree_so_far(|| Arc::new(definition).into_subject(), cx, &mut pending) {
            return Ok(false);
        }
        pending.all_agree().await
    }

    /// The entries of a computed page that the caller may see.
    pub(crate) async fn keep_allowed<T: Filterable>(
        &self,
        entries: Vec<T>,
        cx: &Context,
    ) -> Result<Vec<T>, BoxError> {
        if self.0.current().is_none() {
            return Ok(entries);
        }
        let mut decisions = Vec::new();
        for entry in entries {
            decisions.push(async move {
                let is_allowed = self.allow(entry.clone(), cx).await?;
                Ok(is_allowed.then_some(entry))
            });
        }
        first_allowed(decisions, usize::MAX).await
    }
}

/// Runs `decisions`, a few at a time, and returns in order what they let through. It stops at `limit` values, so
/// that one page does not ask the filters about a whole list.
pub(crate) async fn first_allowed<T>(
    decisions: Vec<impl Future<Output = Result<Option<T>, BoxError>>>,
    limit: usize,
) -> Result<Vec<T>, BoxError> {
    let allowed = stream::iter(decisions).buffered(FILTERED_AT_ONCE).try_filter_map(future::ok);
    allowed.take(limit).try_collect().await
}
