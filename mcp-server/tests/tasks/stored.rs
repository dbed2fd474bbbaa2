//! What an earlier release has stored. Never change the sample; add another.

use mcp_core::{
    BoxError, ErrorKind, async_trait,
    protocol::{CallToolResult, Content, TaskStatus},
    store::Store,
};
use mcp_transports::tasks::{JobStatus, Jobs};

use crate::*;

/// A queue whose every job has ended, with its id as its result.
struct Queue;

#[async_trait]
impl Jobs for Queue {
    async fn status(&self, job: &str, _: &Context) -> Result<JobStatus, BoxError> {
        Ok(JobStatus::Completed(CallToolResult::new([Content::text(job)])))
    }
}

/// The id under which the record on this line of the sample is stored.
fn id(line: usize) -> String {
    format!("{line:032x}")
}

#[tokio::test(start_paused = true)]
async fn the_sample_of_format_1_opens_whole() {
    let store = Arc::<Spy>::default();
    for (line, record) in (1..).zip(include_str!("records-format-1.jsonl").lines()) {
        store.swap(&format!("task:{}", id(line)), None, record.as_bytes(), HOUR).await.unwrap();
    }
    let server = probed().0.tool("render", "", |_, ()| async { "" });
    let handler = Tasks::new(server).elsewhere("render", Queue);
    let transport = InMemory::new(Endpoint::with_config(handler, store.replica()).unwrap());
    let owner = Client::connect(transport.clone().caller(Caller::new("ada"))).await.unwrap();
    let stranger = Client::connect(transport.caller(Caller::new("bob"))).await.unwrap();

    let working = owner.task(&id(1)).await.unwrap();
    assert_eq!(working.status, TaskStatus::Working);
    assert_eq!(working.status_message.as_deref(), Some("Disk é"));
    assert_eq!(working.created_at, "2027-01-02T14:09:58.480Z");
    assert_eq!(working.progress().unwrap().total, Some(4.0));
    assert_fails(stranger.task(&id(1)).await, ErrorKind::Peer, &["unknown"]);

    let asking = owner.task(&id(2)).await.unwrap();
    assert_eq!(Vec::from_iter(asking.input_requests.unwrap().into_keys()), ["c"]);

    let completed = owner.wait_for_task(&id(3)).await.unwrap();
    assert_eq!(completed.structured::<Text>().unwrap().text, "kept é");

    let failed = assert_fails(owner.wait_for_task(&id(4)).await, ErrorKind::Peer, &["No such day"]);
    assert_eq!(failed.data().unwrap().as_str(), r#"{"day":32}"#);

    assert_eq!(owner.task(&id(5)).await.unwrap().status, TaskStatus::Cancelled);
    assert_eq!(owner.wait_for_task(&id(6)).await.unwrap().text(), "job-17");
}
