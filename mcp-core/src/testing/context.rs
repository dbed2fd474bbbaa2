//! A context with no call behind it.

use std::time::Duration;

use http::Extensions;

use crate::{
    Caller, Context, Method, ProtocolVersion, Request, Server,
    call::{CallSettings, Envelope, Negotiated, Origin, routed_by},
};

/// A context for calling a tool's function directly, with the state of `server`, as `caller` if there is
/// one. Progress and logs go nowhere, and its client cannot be asked: for that, connect
/// [in memory](crate::memory::InMemory).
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
    let mut extensions = Extensions::new();
    caller.map(|caller| extensions.insert(caller));
    let (negotiated, envelope) =
        (Negotiated::bare(ProtocolVersion::V2026_07_28), Envelope::new().extensions(extensions));
    let request = Request::new(Method::TOOLS_CALL, &()).expect("it has no params to be wrong");
    let settings = CallSettings::new(None, Vec::new(), Duration::ZERO, Duration::ZERO);
    routed_by(
        Context::new(Some(1.into()), request, Origin { negotiated, envelope }, settings),
        server,
    )
}
