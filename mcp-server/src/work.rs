//! The futures of registered functions, with their types erased.

use futures::future::{BoxFuture, Either};
use mcp_core::{BoxError, Reply, exchange::Supervised};

/// A registered function that has been started. Most end with the reply to their request.
pub(crate) type Work<T = Reply> = BoxFuture<'static, Result<T, BoxError>>;

/// A request that has been started. The left side is a tool with nothing around it, which needs no second box.
pub(crate) type Started = Either<Supervised, Work>;
