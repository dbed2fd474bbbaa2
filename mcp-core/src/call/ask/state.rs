//! Answers and remembered values that travel in sealed request state.
//!
//! A stateless tool has such state. In early releases every handler had, and it did not record its questions.
//! Such an *early* state opens for any handler.

use std::{collections::BTreeMap, mem};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Answers, answers_in, not_waiting};
use crate::{
    call::Context,
    wire::{Error, Member, RawJson, json},
};

/// Serialized, it is the inside of sealed request state, which every later release must open: it can gain only
/// optional members.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) answers: Answers,
    pub(super) remembered: BTreeMap<String, RawJson>,
    /// The digest of the question that the client was shown under each key. An early state has none.
    #[serde(default)]
    pub(super) shown: Option<BTreeMap<String, String>>,
    /// In an early state, the key behind each name. Where middleware had taken a key, the tool had another name.
    #[serde(default, skip_serializing)]
    owners: BTreeMap<String, (IgnoredAny, String)>,
}

impl State {
    /// That of a first round.
    pub(super) fn new() -> Self {
        Self { shown: Some(BTreeMap::new()), ..Self::default() }
    }

    /// The state that a request brings, with that request's answers.
    pub(super) fn of_request(cx: &Context) -> Result<Self, Error> {
        let Some(sealed) = cx.given().member(Member::State) else { return Ok(Self::new()) };
        let sealed = json::string(sealed).unwrap_or_default();
        let opened = cx.settings().sealer.open(cx, &sealed)?.ok_or_else(not_waiting)?;
        let mut state: Self = opened.parse().map_err(|_| not_waiting())?;
        // Later rounds have built on an earlier answer, so it cannot be taken back.
        for (key, answer) in answers_in(cx.given())? {
            if state.shown.as_ref().is_none_or(|shown| shown.contains_key(&key)) {
                state.answers.entry(key).or_insert(answer);
            }
        }
        state.move_names_to_keys();
        // They may be answers to the middleware that has just asked again.
        if state.is_early() && cx.has_waited() {
            state.answers.clear();
        }
        Ok(state)
    }

    pub(super) fn is_early(&self) -> bool {
        self.shown.is_none()
    }

    fn move_names_to_keys(&mut self) {
        for (name, (_, key)) in mem::take(&mut self.owners) {
            for values in [&mut self.answers, &mut self.remembered] {
                match values.remove(&name) {
                    Some(value) => values.insert(key.clone(), value),
                    None => values.remove(&key),
                };
            }
        }
    }

    pub(super) fn size(&self) -> usize {
        let values = self.answers.iter().chain(&self.remembered);
        values.map(|(key, json)| key.len() + json.as_str().len()).sum()
    }
}

impl Context {
    /// An early state's answer under `key`, which is good once. A handler that no longer takes what it had
    /// remembered may not be asking the same, and so gets none.
    pub(super) fn take_early_answer(&self, key: &str) -> Option<RawJson> {
        let mut questions = self.questions_if_any()?;
        let state = questions.early_state.as_mut()?;
        state.answers.remove(key).filter(|_| state.remembered.is_empty())
    }

    pub(super) fn take_early_value(&self, key: &str) -> Option<RawJson> {
        self.questions_if_any()?.early_state.as_mut()?.remembered.remove(key)
    }
}
