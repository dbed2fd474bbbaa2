//! The requests in progress: their clocks, and which of them a legacy server's question is for.
//!
//! Such a question names no request. On Streamable HTTP its stream may; otherwise it can be for any
//! request that was in progress when it came.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{CallInfo, call::Settings};
use mcp_core::{Id, Method, Request, protocol::Progress};
use parking_lot::Mutex;

pub(super) type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// For how long a request that was given up may still be the one that asks. Nothing tells when it has stopped.
const LINGERING: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Calls(Mutex<Table>);

#[derive(Default)]
struct Table {
    last_number: i64,
    requests: BTreeMap<Id, InProgress>,
    /// The questions that the callbacks are busy with.
    questions: BTreeMap<i64, Question>,
    /// When a request that could ask was last given up.
    given_up: Option<Instant>,
}

struct InProgress {
    on_progress: Option<OnProgress>,
    last_sign_of_life: Instant,
    /// Set if a legacy server may ask something for it.
    call: Option<CallInfo>,
    has_own_timeout: bool,
    /// How many questions may have been for it.
    asked: u32,
}

struct Question {
    /// The requests that it may be for, without those that have had their response.
    candidates: Vec<Id>,
    method: Method,
    /// Set when the last of them is given up.
    abandoned: CancellationToken,
}

/// A request in progress, by its progress token. Once it is dropped, late reports are ignored.
pub(super) struct Tracked<'a>(&'a Calls, pub(super) Id);

/// Marks what comes on the HTTP stream of the request with this progress token.
#[derive(Clone)]
pub(super) struct OwnStream(pub(super) Id);

/// A question that is being answered.
pub(super) struct Answering<'a> {
    calls: &'a Calls,
    number: i64,
    /// The call that it is for, if that can be told.
    pub(super) call: Option<CallInfo>,
    pub(super) abandoned: CancellationToken,
}

impl Table {
    /// Whether a question stops a request's clock. One that may be another's stops only the client's
    /// default clock, or the asking call would run out of time while its user types. With as many questions
    /// as requests that they may be for, each is taken to have one.
    fn is_paused(&self, token: &Id) -> bool {
        let open = || self.questions.values().filter(|it| it.candidates.contains(token));
        let has_own_timeout = self.requests.get(token).is_none_or(|it| it.has_own_timeout);
        let count = open().count();
        open().any(|question| !has_own_timeout || question.candidates.len() <= count)
    }

    fn candidates(&self) -> Vec<Id> {
        let may_ask = self.requests.iter().filter(|(_, request)| request.call.is_some());
        // A call that waits for a person is unlikely to be the one that asks meanwhile.
        let (waiting, others): (Vec<_>, Vec<_>) =
            may_ask.map(|(token, _)| token.clone()).partition(|token| {
                let is_its_own = |it: &Question| it.candidates == std::slice::from_ref(token);
                self.questions.values().any(|it| it.method == Method::ELICIT && is_its_own(it))
            });
        if others.is_empty() { waiting } else { others }
    }
}

impl Calls {
    pub(super) fn track(
        &self,
        settings: &Settings,
        call: Option<CallInfo>,
        started: Instant,
    ) -> Tracked<'_> {
        let request = InProgress {
            on_progress: settings.on_progress.clone(),
            last_sign_of_life: started,
            call,
            has_own_timeout: settings.timeout.is_some(),
            asked: 0,
        };
        let mut table = self.0.lock();
        table.last_number += 1;
        let token = Id::from(table.last_number);
        table.requests.insert(token.clone(), request);
        Tracked(self, token)
    }

    /// Counts progress as a sign of life, and returns the callback that takes it.
    pub(super) fn note_progress(&self, token: &Id) -> Option<OnProgress> {
        let mut table = self.0.lock();
        let request = table.requests.get_mut(token)?;
        request.last_sign_of_life = Instant::now();
        request.on_progress.clone()
    }

    /// Notes a legacy server's question, unless the requests that it may be for have used up their rounds.
    pub(super) fn answering(
        &self,
        question: &Request,
        stream: Option<&OwnStream>,
        max_rounds: u32,
    ) -> Option<Answering<'_>> {
        let mut table = self.0.lock();
        let candidates = stream.map_or_else(|| table.candidates(), |it| vec![it.0.clone()]);
        let count = |token| {
            let request = table.requests.get_mut(token)?;
            request.asked = request.asked.saturating_add(1);
            Some(request.asked)
        };
        let least = candidates.iter().filter_map(count).min();
        if least.is_some_and(|least| least > max_rounds.saturating_mul(candidates.len() as u32)) {
            return None;
        }
        let may_be_late =
            stream.is_none() && table.given_up.is_some_and(|it| it.elapsed() < LINGERING);
        let call = match &candidates[..] {
            [only] if !may_be_late => {
                table.requests.get(only).and_then(|request| request.call.clone())
            }
            _ => None,
        };
        table.last_number += 1;
        let (number, method, abandoned) =
            (table.last_number, question.method().clone(), CancellationToken::new());
        table
            .questions
            .insert(number, Question { candidates, method, abandoned: abandoned.clone() });
        Some(Answering { calls: self, number, call, abandoned })
    }
}

impl Tracked<'_> {
    /// Says that its response has come, so that no question is for it.
    pub(super) fn finish(self) {
        let mut table = self.0.0.lock();
        table.questions.values_mut().for_each(|it| it.candidates.retain(|token| *token != self.1));
        let _request = table.requests.remove(&self.1);
        drop(table);
    }

    /// When its clock last started again, which is now while its question is open.
    pub(super) fn last_sign_of_life(&self) -> Option<Instant> {
        let table = self.0.0.lock();
        if table.is_paused(&self.1) {
            return Some(Instant::now());
        }
        Some(table.requests.get(&self.1)?.last_sign_of_life)
    }
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        let mut table = self.0.0.lock();
        let request = table.requests.remove(&self.1);
        if request.as_ref().is_some_and(|it| it.call.is_some()) {
            table.given_up = Some(Instant::now());
            // Roots are for the whole session.
            let is_abandoned = |it: &&Question| {
                it.method != Method::ROOTS_LIST
                    && it.candidates.contains(&self.1)
                    && !it.candidates.iter().any(|token| table.requests.contains_key(token))
            };
            table.questions.values().filter(is_abandoned).for_each(|it| it.abandoned.cancel());
        }
        // Before the request, which holds the caller's values.
        drop(table);
    }
}

impl Drop for Answering<'_> {
    fn drop(&mut self) {
        let mut table = self.calls.0.lock();
        let question = table.questions.get(&self.number);
        let mut paused = question.map(|it| it.candidates.clone()).unwrap_or_default();
        paused.retain(|token| table.is_paused(token));
        table.questions.remove(&self.number);
        for token in paused {
            table.requests.entry(token).and_modify(|it| it.last_sign_of_life = Instant::now());
        }
    }
}
