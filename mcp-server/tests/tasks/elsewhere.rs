//! Tasks that stand for jobs in a queue.

use std::collections::BTreeMap;

use mcp_core::{
    BoxError, ErrorKind,
    ask::Question,
    async_trait,
    protocol::{CallToolResult, Content, Progress},
};
use mcp_transports::tasks::{JobStatus, Jobs};

use crate::*;

/// Each job works for five seconds, asks, and ends with the answer.
#[derive(Clone, Default)]
struct Queue(Arc<Mutex<Vec<Job>>>);

/// When it began, and how it has ended.
type Job = (Instant, Option<JobStatus>);

impl Queue {
    fn handler(&self) -> Tasks {
        let queue = self.clone();
        let server = Server::new("s", "1").tool("render", "", move |_, _: Text| {
            let mut jobs = queue.0.lock().unwrap();
            jobs.push((Instant::now(), None));
            std::future::ready((jobs.len() - 1).to_string())
        });
        Tasks::new(server).elsewhere("render", self.clone())
    }

    fn end(&self, job: &str, status: JobStatus) -> Result<(), BoxError> {
        self.0.lock().unwrap()[job.parse::<usize>()?].1.get_or_insert(status);
        Ok(())
    }
}

#[async_trait]
impl Jobs for Queue {
    async fn status(&self, job: &str, _: &Context) -> Result<JobStatus, BoxError> {
        Ok(match self.0.lock().unwrap()[job.parse::<usize>()?].clone() {
            (_, Some(ended)) => ended,
            (began, _) if began.elapsed() < seconds(5) => {
                JobStatus::Working(Some(Progress::new(1)))
            }
            _ => JobStatus::InputRequired(
                [("title".into(), Form::<Text>::new("title").request()?)].into(),
            ),
        })
    }

    async fn cancel(&self, job: &str, _: &Context) -> Result<(), BoxError> {
        self.end(job, JobStatus::Cancelled)
    }

    async fn answer(
        &self,
        job: &str,
        answers: BTreeMap<String, RawJson>,
        _: &Context,
    ) -> Result<(), BoxError> {
        let Text { text } = answers["title"].parse::<ElicitResult>()?.content.unwrap().parse()?;
        self.end(job, JobStatus::Completed(CallToolResult::new([Content::text(text)])))
    }
}

#[tokio::test(start_paused = true)]
async fn every_caller_waits_for_a_job_that_is_submitted_once_and_cancelled_with_its_call() {
    for config in [shouting(), shouting().tasks(false), shouting().legacy()] {
        let queue = Queue::default();
        let client = connect(&Endpoint::new(queue.handler()).unwrap(), config).await;
        let render = || client.call_tool("render", json!({"text": "film"}));
        assert!(client.call_tool("render", ()).await.unwrap().failed());
        assert_eq!(render().await.unwrap().text(), "TITLE");
        assert_fails(render().timeout(seconds(2)).await, ErrorKind::Timeout, &["cancelled"]);
        eventually(|| matches!(queue.0.lock().unwrap()[..], [_, (_, Some(JobStatus::Cancelled))]))
            .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_outlives_the_replica_that_took_it() {
    let (queue, store) = (Queue::default(), Arc::<Spy>::default());
    let replica = || Endpoint::with_config(queue.handler(), store.replica()).unwrap();
    let first = replica();
    let id = start(&connect(&first, shouting()).await, "render", json!({"text": "film"})).await;
    first.shutdown().await;
    sleep(seconds(60)).await;
    assert_eq!(
        connect(&replica(), shouting()).await.wait_for_task(&id).await.unwrap().text(),
        "TITLE"
    );
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_no_job_can_take_is_refused_and_not_lost() {
    struct Deaf;

    #[async_trait]
    impl Jobs for Deaf {
        async fn status(&self, _: &str, _: &Context) -> Result<JobStatus, BoxError> {
            let question = Form::<Text>::new("title").request()?;
            Ok(JobStatus::InputRequired([("title".into(), question)].into()))
        }
    }

    for config in [shouting(), shouting().legacy()] {
        let server = Server::new("s", "1").tool("render", "", |_, ()| async { "1" });
        let endpoint = Endpoint::new(Tasks::new(server).elsewhere("render", Deaf)).unwrap();
        let called = connect(&endpoint, config).await.call_tool("render", ()).await;
        assert_fails(called, ErrorKind::Peer, &["Jobs::answer"]);
    }
}
