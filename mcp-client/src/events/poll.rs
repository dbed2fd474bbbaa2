//! Following events with `events/poll`. A poll is made only while the backlog has room, so a slow reader slows it.

use std::{convert::Infallible, time::Duration};

use mcp_core::{Error, Method, RawJson};
use serde::Deserialize;
use tokio::time::sleep;

use super::{
    backlog::{Answer, Queue, SentEvent},
    subscription::{Subscription, duration},
};

/// The wait between polls if the server names none.
const USUAL_INTERVAL: Duration = Duration::from_secs(5);
/// The wait after a poll that has brought nothing but a new cursor, and says that there is more.
const SHORT_INTERVAL: Duration = Duration::from_millis(20);

/// The result of a poll. Its events stay text, so that a malformed one does not fail the others.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    events: Option<Vec<RawJson>>,
    cursor: Option<String>,
    truncated: Option<bool>,
    has_more: Option<bool>,
    next_poll_ms: Option<i64>,
}

/// Polls until a poll fails.
pub(super) async fn follow(subscription: &Subscription) -> Result<Infallible, Error> {
    let Subscription { client, backlog, settings, .. } = subscription;
    let mut last_process = None;
    loop {
        backlog.until(Queue::has_room).await;
        let params = subscription.params_to_resume();
        let page: Page = client.request(Method::EVENTS_POLL, &params).await?;

        // A child that has been started again has forgotten the polls before, which matters if there is no cursor.
        let process = client.server().process_id;
        let is_start = last_process.replace(process) != Some(process);
        let answer = Answer {
            asked_from: params.cursor,
            cursor: page.cursor,
            is_truncated: page.truncated == Some(true),
        };
        let has_moved = answer.cursor != answer.asked_from;
        let events = page.events.into_iter().flatten().map(SentEvent::new).collect();
        let has_new_events = backlog.edit(|queue| add_page(queue, is_start, answer, events));

        // A server that always says that there is more, and never gives it, must not cause a tight loop.
        let has_more = page.has_more == Some(true);
        if has_more && has_new_events {
            continue;
        }
        if has_more && has_moved {
            sleep(SHORT_INTERVAL).await;
        } else {
            let asked = duration(page.next_poll_ms).unwrap_or(USUAL_INTERVAL);
            sleep(asked.max(settings.min_poll_interval)).await;
        }
    }
}

/// Adds what one poll has brought, and says whether any of its events was new.
fn add_page(queue: &mut Queue, is_start: bool, answer: Answer, events: Vec<SentEvent>) -> bool {
    if is_start {
        queue.start(&answer);
    } else if answer.has_skipped() {
        queue.add_gap();
    }
    let mut has_new_events = false;
    for event in events {
        has_new_events |= queue.add_event(event);
    }
    // The cursor is that of the whole page, so only its last event has it.
    queue.set_cursor(answer.cursor);
    has_new_events
}
