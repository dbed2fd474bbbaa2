//! Calling a tool's function in a test, with no client and no transport.

use mcp_core::{Caller, Context, routing::routed_by, testing::unrouted_context};

use crate::Server;

/// A context for calling a tool's function directly, with the state of `server`, as `caller` if there is
/// one. Progress and logs go nowhere, and its client cannot be asked: for that, connect
/// [in memory](mcp_core::memory::InMemory).
///
/// ```
/// use mcp_transports::{Caller, Context, Error, Server, testing};
///
/// async fn greet(cx: Context, (): ()) -> Result<String, Error> {
///     Ok(format!("{}, {}", cx.state::<&str>()?, cx.caller().map_or("stranger", Caller::id)))
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// let cx = testing::context(&Server::new("s", "1").state("Hello"), Some(Caller::new("tenant-1")));
/// assert_eq!(greet(cx, ()).await?, "Hello, tenant-1");
/// # Ok(())
/// # }
/// ```
pub fn context(server: &Server, caller: Option<Caller>) -> Context {
    routed_by(unrouted_context(caller), server.as_router())
}
