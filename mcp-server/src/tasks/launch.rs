//! A call up to the moment at which it becomes a task, or ends as a plain one.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::Arc,
    task::Poll,
};

use futures::FutureExt;
use http::Extensions;
use serde_json::value::RawValue;

use super::{
    Rule, Tasks,
    ledger::{RUNNING, Share},
    record::{Record, State, TaskId, brief},
    runner::{self, Runner},
    tool::Slot,
};
use mcp_core::{
    Context, Error, ErrorCode, Method, RawJson, Reply, Request,
    exchange::{Detached, Step},
    protocol::{Progress, Task},
    retry::patiently,
    wire::{allowance, json::Members, key},
};

/// The request for the handler inside, which is to give a plain result and to tell its progress. It is a
/// copy, and so holds on to no connection's buffer.
fn plain(request: &Request, cx: &Context) -> Result<(Request, usize), Error> {
    let given = request.raw_params();
    let given = given.as_ref().map_or("{}", RawJson::as_str);
    let mut params: Members<&RawValue> = allowance::from_str(given)?;
    let meta = params.remove("_meta").map(|it| allowance::from_str::<Option<_>>(it.get()));
    let mut meta: Members<&RawValue> = meta.transpose()?.flatten().unwrap_or_default();

    let mut capabilities = cx.client_capabilities();
    capabilities.extensions.as_mut().and_then(|all| all.remove(Task::EXTENSION));
    let capabilities = serde_json::value::to_raw_value(&capabilities)?;
    meta.set(key::CAPABILITIES, &capabilities);
    meta.set("progressToken", serde_json::from_str("0")?);
    let meta = serde_json::value::to_raw_value(&meta)?;
    params.set("_meta", &meta);

    let headers =
        cx.headers().into_iter().flatten().map(|(name, it)| name.as_str().len() + it.len());
    Ok((Request::new(Method::TOOLS_CALL, &params)?, given.len() + headers.sum::<usize>()))
}

/// Runs a call as a plain one, and says whether it has ended. Otherwise `rule` wants it to become a task now.
async fn run_plainly(
    call: &mut Detached,
    rule: Option<&Rule>,
    slot: &Slot,
    progress: &mut Option<Progress>,
    cx: &Context,
) -> bool {
    let mut wanted = pin!(wanted_as_task(rule, slot, cx).fuse());
    let mut is_wanted = false;
    loop {
        // The user may be looking at its question, which must not be asked again through the task.
        let step = poll_fn(|task| {
            let step = pin!(call.step()).poll(task).map(Some);
            if step.is_pending() {
                is_wanted |= wanted.as_mut().poll(task).is_ready();
            }
            if step.is_pending() && is_wanted && !call.is_asking() {
                Poll::Ready(None)
            } else {
                step
            }
        });
        match step.await {
            None => return false,
            Some(Step::Notified(sent)) => {
                *progress = runner::progress(&sent).or(progress.take());
                cx.pass_on(sent).await;
            }
            Some(Step::Asked) => {}
            Some(_) => return true,
        }
    }
}

/// Resolves when the tool asks to become a task, or has worked for as long as its rule allows.
async fn wanted_as_task(rule: Option<&Rule>, slot: &Slot, cx: &Context) {
    match rule {
        None => pending().await,
        Some(Rule::After(time)) => {
            patiently(*time, || cx.last_pause(), slot.wake.notified()).await;
        }
        Some(_) => slot.wake.notified().await,
    }
}

impl Tasks {
    pub(super) async fn launch(
        &self,
        rule: &Rule,
        request: Request,
        cx: Context,
    ) -> Result<Reply, Error> {
        let (request, size) = plain(&request, &cx)?;
        let admit = || self.engine().admit(&cx, RUNNING + size);
        let mut share = matches!(rule, Rule::Always).then(admit).transpose()?;
        let (slot, mut extensions) = (Arc::<Slot>::default(), Extensions::new());
        extensions.insert(slot.clone());
        let mut call = cx.detach(self.next.clone(), request, extensions);
        let mut progress = None;

        // A tool that is unknown, hidden or given wrong arguments fails here, and is no task.
        if share.is_some() {
            call.take_questions();
            match call.step().now_or_never() {
                Some(Step::Failed) => return call.into_reply(),
                Some(Step::Notified(sent)) => progress = runner::progress(&sent),
                _ => {}
            }
            if let Some(report) = progress.clone() {
                cx.progress(report).await;
            }
        }
        if share.is_none() && run_plainly(&mut call, Some(rule), &slot, &mut progress, &cx).await {
            return call.into_reply();
        }

        call.take_questions();
        let made = match share.take().map_or_else(admit, Ok) {
            Ok(share) => self.make(share, &slot, progress.as_ref(), &cx).await,
            Err(error) => Err(error),
        };
        let decision = match made {
            Ok(Some((runner, reply))) => {
                let _ = slot.decision.set(Ok(Some(runner.id)));
                runner.spawn(call);
                return Ok(reply);
            }
            Ok(None) => Ok(None),
            // The tool has begun, so its caller must not be told that it can safely call again.
            Err(error) => Err(Error::protocol(ErrorCode::INTERNAL_ERROR, error.to_string())),
        };
        let _ = slot.decision.set(decision);
        call.give_questions_to(&cx);
        run_plainly(&mut call, None, &slot, &mut progress, &cx).await;
        call.into_reply()
    }

    /// Makes the task and the reply that names it, unless the server is stopping.
    async fn make(
        &self,
        share: Share,
        slot: &Arc<Slot>,
        progress: Option<&Progress>,
        cx: &Context,
    ) -> Result<Option<(Box<Runner>, Reply)>, Error> {
        let (engine, id) = (self.engine(), TaskId::random()?);
        // First, so that a drain that begins now waits for it.
        let running = engine.watchers.run(id, slot);
        if engine.is_draining() {
            return Ok(None);
        }
        let mut record = engine.new_record(cx, State::Working);
        record.progress = progress.map(brief);
        let reply = self.created(id, record.clone())?;
        engine.create(id, &record).await?;
        Ok(Some((Runner::new(engine, id, record, slot, share, running), reply)))
    }

    /// The result that tells a caller of its new task.
    pub(super) fn created(&self, id: TaskId, record: Record) -> Result<Reply, Error> {
        Reply::new(&record.into_task(id, &self.settings)?.result_type("task"))
    }
}
