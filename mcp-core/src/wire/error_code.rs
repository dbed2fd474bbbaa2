//! The codes of JSON-RPC errors: those of JSON-RPC itself, those of MCP, and our own.

use serde::{Deserialize, Serialize};

/// A JSON-RPC error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ErrorCode(i64);

impl ErrorCode {
    /// The message is not JSON.
    pub const PARSE_ERROR: Self = Self(-32700);
    /// The message is not a JSON-RPC message that can be served.
    pub const INVALID_REQUEST: Self = Self(-32600);
    /// The method is unknown.
    pub const METHOD_NOT_FOUND: Self = Self(-32601);
    /// The params are wrong, or name something that does not exist.
    pub const INVALID_PARAMS: Self = Self(-32602);
    /// The receiver failed.
    pub const INTERNAL_ERROR: Self = Self(-32603);
    /// How legacy revisions say that a resource does not exist. The endpoint picks the code.
    pub const LEGACY_RESOURCE_NOT_FOUND: Self = Self(-32002);
    /// An HTTP header is missing or disagrees with the body.
    pub const HEADER_MISMATCH: Self = Self(-32020);
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CLIENT_CAPABILITY: Self = Self(-32021);
    /// The request names a revision that is not served.
    pub const UNSUPPORTED_PROTOCOL_VERSION: Self = Self(-32022);
    /// The event type or the subscription that the request names does not exist.
    pub const NOT_FOUND: Self = Self(-32023);
    /// The caller may not have this, or may not have it any longer.
    pub const FORBIDDEN: Self = Self(-32024);
    /// A limit is reached, which the error's data names as `limit`.
    pub const RESOURCE_EXHAUSTED: Self = Self(-32025);
    /// The request asks for something that is not offered, such as a mode of delivery.
    pub const UNSUPPORTED: Self = Self(-32026);
    /// A webhook's URL cannot be reached, or has failed its verification.
    pub const CALLBACK_ENDPOINT_ERROR: Self = Self(-32027);
    /// A limit on concurrent work is reached, or the shared store is away. The request did not run and may be sent
    /// again. This code is ours, so it lies outside the range that JSON-RPC reserves.
    pub const OVERLOADED: Self = Self(-31000);

    /// A code of your own. JSON-RPC reserves -32768 to -32000.
    pub const fn new(code: i64) -> Self {
        Self(code)
    }

    /// Whether a subscription that has failed with this code has ended for good, so that asking again is of no use.
    pub fn ends_subscription(self) -> bool {
        matches!(self, Self::NOT_FOUND | Self::FORBIDDEN | Self::UNSUPPORTED)
    }

    /// The number.
    pub const fn get(self) -> i64 {
        self.0
    }
}
