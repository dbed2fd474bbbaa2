//! Choosing the connection for a call.
//!
//! A call runs only under its own caller's roots, and only where its questions and logs cannot reach another caller.

use mcp_core::{
    Context, Error, Method, RawJson,
    protocol::{InputRequest, JsonObject},
};

use super::{
    need::{Group, Usage},
    params::Params,
    pool::{Lease, Pool},
};

/// A connection on which the call with these `params` can run.
pub(super) async fn lease_for_call(
    pool: &Pool,
    params: &Params,
    cx: &Context,
) -> Result<Lease, Error> {
    let mut need = pool.need(cx, Usage::Shared);
    if cx.session().is_some() {
        let lease = pool.lease(&need, cx).await?;
        if let Some(request) = lease.connection.inbound.roots.take_held() {
            Box::pin(request.await_host(cx)).await;
        }
        return Ok(lease);
    }
    if params.takes_messages(&need.capabilities, cx) {
        need.usage = Usage::Alone;
    }

    // The caller is asked for its roots only if the server has shown that it wants them.
    let can_give_roots = need.capabilities.roots.is_some() && params.method().can_ask();
    if !can_give_roots || !are_roots_wanted(pool, &need.group) {
        let lease = pool.lease(&need, cx).await?;
        // A connection that was opened just now may have asked.
        if !can_give_roots || !lease.connection.inbound.roots.were_requested() {
            return Ok(lease);
        }
    }

    let question = InputRequest::new(Method::ROOTS_LIST).params(RawJson::new(&JsonObject::new())?);
    let roots = Box::pin(pool.closing().unless_closed(cx.ask("roots", question))).await?;
    need.roots = Some(roots.clone());
    let lease = pool.lease(&need, cx).await?;
    Box::pin(lease.connection.inbound.roots.give(&roots, &lease.connection.client)).await?;
    Ok(lease)
}

/// Whether the server has asked for roots on any connection of `group`.
fn are_roots_wanted(pool: &Pool, group: &Group) -> bool {
    let connections = pool.table().connections(group);
    connections.iter().any(|connection| connection.inbound.roots.were_requested())
}
